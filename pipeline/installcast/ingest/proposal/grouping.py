"""Sorting the files and folders given to `init` into groups, each the files of one log or table."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from installcast.ingest.formats import EmptyFile, FileFault
from installcast.ingest.locations import NOT_DATA
from installcast.ingest.proposal import paths

logger = logging.getLogger(__name__)

_DOCUMENT = re.compile(r"(?i)(readme|license).*|.*\.(ya?ml|md|html|pdf|py|ipynb|sh|sql|done)")


@dataclass(frozen=True)
class Group:
    files: list[Path]
    path: str  # a pattern, where there are several
    kind: str | None  # the source that the files' names suggest
    optional: bool  # it was only found in a folder, and its name says nothing


def group_files(arguments: Sequence[Path], columns_of: Callable[[Path], object]) -> list[Group]:
    """Files belong together if they are named as one source, are a job's parts in one folder, or have equal columns."""
    given = [Path(os.path.normpath(argument.absolute())) for argument in arguments]
    if missing := [path for path in given if not path.exists()]:
        raise FileFault(missing[0], "no such file or folder")
    listed = {path for path in given if path.is_file() and (len(given) == 1 or not _is_job_note(path))}
    found = {file for path in given if path.is_dir() for file in _data_files(path)} - listed
    grouped: dict[object, list[Path]] = defaultdict(list)
    faults = []
    for file in sorted(listed | _without_deeper_copies(found)):
        if named := paths.kind_of(file):
            grouped[named[0]].append(file)
        elif paths.has_job_name(file):
            grouped[paths.source_folder(file), paths.fixed_words(file)].append(file)
        else:
            try:
                grouped[columns_of(file)].append(file)
            except FileFault as fault:
                if file in listed and not isinstance(fault, EmptyFile):
                    raise
                faults.append(fault)
    if not grouped:
        raise faults[0] if faults else FileFault(given[0], "it holds no data files")
    for skipped in faults:
        logger.warning("Left out %s", skipped)
    return [_group(files, key if isinstance(key, str) else None, listed) for key, files in grouped.items()]


def _group(files: list[Path], kind: str | None, listed: set[Path]) -> Group:
    exact = len(files) == 1 and (files[0] in listed or not paths.has_job_name(files[0]))
    return Group(
        files, str(files[0]) if exact else paths.path_pattern(files), kind, not kind and listed.isdisjoint(files)
    )


def _is_job_note(file: Path) -> bool:
    """A shell's wildcard brings markers and checksums along."""
    return bool(NOT_DATA.search(file.name)) or (file.name.startswith("_") and not file.suffix)


def _data_files(folder: Path) -> Iterator[Path]:
    if (folder / "workspace.json").exists():
        return
    for path in folder.iterdir():
        if path.is_dir() and not NOT_DATA.search(f"{path.name}/"):
            yield from _data_files(path)
        elif path.is_file() and not _is_job_note(path) and not _DOCUMENT.fullmatch(path.name):
            yield path


def _without_deeper_copies(files: set[Path]) -> set[Path]:
    """Beside `clicks/`, the files of `backup/clicks/` are not the log."""
    places = {file: named for file in files if (named := paths.kind_of(file))}
    depths: dict[str, int] = {}
    for kind, place in sorted(places.values(), key=lambda named: len(named[1].parts)):
        depths.setdefault(kind, len(place.parts))
    deeper = {file for file, (kind, place) in places.items() if len(place.parts) > depths[kind]}
    for kind, place in sorted({places[file] for file in deeper}):
        logger.warning("Left out %s: other files, higher in the folder, are named as %s too", place, kind)
    return files - deeper
