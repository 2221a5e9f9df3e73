"""Finding the files that a source's `path` names, and telling when one has changed."""

import glob
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from installcast.config import Settings
from installcast.lake import Project
from installcast.lake.bucket import SCHEME, Bucket
from installcast.schema.hashing import safe_name

_WILDCARDS = {"**/": "(?:[^/]+/)*", "*": "[^/]*", "?": "[^/]", "{day}": r"(\d{4}-\d\d-\d\d|\d{8})"}
_WILDCARD = re.compile("(" + "|".join(map(re.escape, _WILDCARDS)) + ")")


@dataclass(frozen=True)
class SourceFile:
    folder: str  # the part of the path before any wildcard: a local folder or an s3:// URL
    name: str  # the rest, which is all that manifests hold
    day: date | None = None  # what stands for {day}
    remote_tag: str | None = None

    def __str__(self) -> str:
        return f"{self.folder}/{self.name}"

    @property
    def key(self) -> str:
        return safe_name(self.name)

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
            if cached_stamp == stamp:
                return digest
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        storage.replace(cache, f"{stamp} {digest}".encode())
        return digest


def names_one_file(path: str) -> bool:
    return not _WILDCARD.search(path)


def find_files(settings: Settings, source: str, day: date | None = None) -> list[SourceFile]:
    """The source's files by name; with {day} in its path and a day given, only that day's."""
    path = settings.sources[source].path
    folder, slash, _ = _WILDCARD.split(path)[0].rpartition("/")
    pattern = path[len(folder + slash) :]
    tags: dict[str, str] | dict[str, None]
    if path.startswith(SCHEME):
        tags = _list_bucket(folder)
    else:
        folder = str(settings.resolve(folder + slash))
        tags = dict.fromkeys(_list_folder(Path(folder), pattern))
    matcher = re.compile("".join(_WILDCARDS.get(piece, re.escape(piece)) for piece in _WILDCARD.split(pattern)))
    files = []
    for name in sorted(tags):
        if match := matcher.fullmatch(name):
            file_day = day_in(match[1]) if matcher.groups else None
            if not matcher.groups or (file_day and day in (None, file_day)):
                files.append(SourceFile(folder, name, file_day, tags[name]))
    return files


def files_present(project: Project, source: str, day: date) -> bool:
    return bool(find_files(project.settings, source, day))


def day_in(name: str) -> date | None:
    """The last date that a file's name spells as YYYY-MM-DD or YYYYMMDD."""
    for text in reversed(re.findall(r"(?<!\d)(20\d\d-\d\d-\d\d|20\d{6})(?!\d)", name)):
        with suppress(ValueError):
            return date.fromisoformat(text)
    return None


def _list_folder(folder: Path, pattern: str) -> list[str]:
    wildcards = pattern.replace("[", "[[]").replace("{day}", "[0-9]*")
    # Unlike Path.glob, this leaves out hidden files, such as those of an upload in progress.
    names = glob.glob(wildcards, root_dir=folder, recursive=True)  # noqa: PTH207
    return [name for name in names if (folder / name).is_file()]


def _list_bucket(folder: str) -> dict[str, str]:
    """Objects, each with a tag that changes with its content. Hidden ones and markers of folders are left out."""
    return {
        entry["path"]: f"{entry['size']}:{entry['e_tag']}"
        for entry in Bucket(folder).objects()
        if "/." not in f"/{entry['path']}" and (entry["size"] or Path(entry["path"]).suffix)
    }
