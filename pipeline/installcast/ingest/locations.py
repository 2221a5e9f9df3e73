"""Finding the files that a source's `path` names, and telling when one has changed."""

import glob
import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from urllib.parse import unquote

from installcast.config import Settings
from installcast.lake import Project
from installcast.lake.bucket import Bucket
from installcast.lake.clouds import is_address
from installcast.schema.errors import InputError
from installcast.schema.hashing import safe_name

_DIGEST_LENGTH = 32
_DAY = r"(\d{4}-\d\d-\d\d|\d{8}|\d{4}/\d\d/\d\d|year=\d{4}/month=\d\d?/day=\d\d?)"
_DAY_GLOBS = ("[0-9]*", "[0-9]*/[0-9]*/[0-9]*", "year=*/month=*/day=*")
_WILDCARDS = {"**/": "(?:[^/]+/)*", "*": "[^/]*", "?": "[^/]", "{day}": _DAY}
_WILDCARD = re.compile("(" + "|".join(map(re.escape, _WILDCARDS)) + ")")
# What jobs leave beside their data: checksums, markers, folders of unfinished work, and Athena's notes.
NOT_DATA = re.compile(r"(^|/)(\.|_[^/=]*/)|(\$folder\$|\._COPYING_|\.metadata|-manifest\.csv)$")


@dataclass(frozen=True)
class SourceFile:
    folder: str  # the part of the path before any wildcard: a local folder or an address in a bucket
    name: str  # the rest, which is all that manifests hold
    day: date | None = None  # what stands for {day}
    remote_tag: str | None = None
    alone: bool = False  # the path names this file and no other

    def __str__(self) -> str:
        return f"{self.folder}/{self.name}"

    @property
    def key(self) -> str:
        return safe_name(self.name)

    @property
    def size(self) -> int:
        return (
            int(self.remote_tag.partition(":")[0]) if self.remote_tag else Path(self.folder, self.name).stat().st_size
        )

    @contextmanager
    def local(self, project: Project) -> Iterator[Path]:
        if self.remote_tag is None:
            yield Path(self.folder, self.name)
            return
        with project.lake.storage.scratch() as scratch:
            copy = scratch / Path(self.name).name
            Bucket(self.folder).download(self.name, copy)
            yield copy

    def digest(self, project: Project, source: str) -> str:
        """Identify the content. A file is read for this only when its size or times have changed."""
        if self.remote_tag is not None:
            return self.remote_tag
        path, storage, cache = Path(self.folder, self.name), project.lake.storage, f"cache/digests/{source}/{self.key}"
        status = path.stat()
        stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
        with suppress(FileNotFoundError):
            cached_stamp, _, digest = storage.get(cache).decode().partition(" ")
            if cached_stamp == stamp and len(digest) == _DIGEST_LENGTH:
                return digest
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]
        with suppress(OSError, InputError):  # a workspace that may only be read
            storage.replace(cache, f"{stamp} {digest}".encode(), durable=False)
        return digest


def names_one_file(path: str) -> bool:
    return not (_WILDCARD.search(path) or path.endswith("/") or Path(path).is_dir())


def find_files(settings: Settings, source: str) -> list[SourceFile]:
    """The source's data files, by name. Where its path ends in a folder's name, they are all the files under that."""
    path, marker = settings.sources[source].path, settings.sources[source].marker
    last = path.rpartition("/")[2]
    files = _matches(settings, path.rstrip("/"), below="*" not in last and "?" not in last)
    suffix = Path(last).suffix.strip("*?")
    folders = {str(parent) for file in files if file.remote_tag for parent in Path(file.name).parents}  # S3 lists some
    return [
        file
        for file in files
        if file.name not in folders
        if file.alone
        or not (
            NOT_DATA.search(file.name)
            or (Path(file.name).name.startswith("_") and not (suffix and file.name.endswith(suffix)))
            or (marker and _pattern(marker.rpartition("/")[2]).fullmatch(Path(file.name).name))
        )
    ]


def whole_files(settings: Settings, source: str) -> list[SourceFile]:
    """The files to read: with a `marker`, those of the days that have it in their folder, or in all 24 under that."""
    files, given = find_files(settings, source), settings.sources[source]
    if given.marker is None:
        return files
    # The day's folder, or where the marker's own name holds the day, the one that holds the days.
    at = given.path.index("{day}")
    end = given.path.rfind("/", 0, at) if "{day}" in given.marker else f"{given.path}/".index("/", at)
    folder = f"{given.path[:end]}/" if end >= 0 else ""
    hours = Counter(found.day for found in _matches(settings, f"{folder}*/{given.marker}"))
    whole = {found.day for found in _matches(settings, folder + given.marker)}
    return [file for file in files if file.day in whole or hours[file.day] >= 24]


def fixed_folder(path: str) -> str:
    """The folder in which a path's wildcards begin, with its slash."""
    return "".join(_WILDCARD.split(path)[0].rpartition("/")[:2])


def partitions_in(path: str) -> dict[str, str]:
    """The columns that Hive's folders spell, such as `country=US`."""
    folders = (folder.partition("=") for folder in path.split("/")[:-1])
    found = {unquote(name): unquote(value) for name, equals, value in folders if equals}
    return {name: "" if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in found.items()}


def day_in(name: str) -> date | None:
    """The last date that a path spells in any of the ways that {day} stands for."""
    for text in reversed(re.findall(rf"(?<!\d)(?=(?:year=)?20){_DAY}(?!\d)", name)):
        with suppress(ValueError):
            return date.fromisoformat("".join(number.zfill(2) for number in re.findall(r"\d+", text)))
    return None


def _matches(settings: Settings, path: str, below: bool = False) -> list[SourceFile]:
    """The files that a pattern matches and, with `below`, those under the folders that it matches."""
    folder = fixed_folder(path)
    pattern = path[len(folder) :]
    tags: dict[str, str] | dict[str, None]
    if is_address(path):
        folder, pattern = (path, "**/*") if folder.endswith("://") else (folder[:-1], pattern)  # a whole bucket
        tags = {entry["path"]: f"{entry['size']}:{entry['e_tag']}" for entry in Bucket(folder).objects()}
    else:
        folder = str(settings.resolve(folder))
        tags = dict.fromkeys(_list_folder(Path(folder), pattern, below))
    matcher, files = _pattern(pattern, "(?:/.+)?" * below), []
    for name in sorted(tags):
        if match := matcher.fullmatch(name):
            day = day_in(match[1]) if matcher.groups else None
            if day or not matcher.groups:
                files.append(SourceFile(folder, name, day, tags[name], alone=name == pattern))
    return files


def _pattern(wildcards: str, ending: str = "") -> re.Pattern[str]:
    return re.compile("".join(_WILDCARDS.get(piece, re.escape(piece)) for piece in _WILDCARD.split(wildcards)) + ending)


def _list_folder(folder: Path, pattern: str, below: bool) -> list[str]:
    spelt = {
        pattern.replace("[", "[[]").replace("{day}", day) + end for day in _DAY_GLOBS for end in ("", "/**" * below)
    }
    names = {name for each in spelt for name in glob.glob(each, root_dir=folder, recursive=True)}  # noqa: PTH207
    return [name for name in names if (folder / name).is_file()]
