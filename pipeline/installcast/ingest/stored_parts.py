"""Which stored parts of files make up each day.

A file that has vanished upstream still counts, unless a job has written its folder again, or its rows have come again
under another name. Files read under another `path` do not count.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from math import inf
from pathlib import Path
from typing import Self

from installcast.ingest.artifact import FILES, FileParams, PartSummary, ReadFile
from installcast.ingest.formats import FileColumns
from installcast.ingest.locations import find_files
from installcast.ingest.part_writer import MIN_HASHES
from installcast.lake import Manifest, Project
from installcast.schema.days import day_key, parse_day
from installcast.schema.hashing import fingerprint

# How jobs name the parts of one output. The names change when it is written again.
_PART_NAMES = (
    r"(run-.*)?part-(\w-)?\d",  # Spark and Glue
    r"\d{6}_\d",  # Hive
    r"\d{8}_\d{6}_\d{5}_",  # Athena
    r"(.*\D)?0{6}\d{6}(\.|$)",  # BigQuery
    r"[0-9a-f]{32}[-_.]",  # Arrow
)


@dataclass(frozen=True)
class StoredFile:
    manifest: Manifest
    params: FileParams
    result: ReadFile

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        return cls(manifest, FILES.params(manifest), FILES.result(manifest))

    @property
    def key(self) -> str:
        return self.manifest.key

    @property
    def columns(self) -> FileColumns:
        read = self.result
        return FileColumns(read.headers, read.lists, read.nested_lists, read.structs, read.omittable)


@dataclass(frozen=True)
class Part:
    """What one file holds of one stream and day."""

    file: StoredFile
    stream: str
    day: date
    present: bool

    @property
    def summary(self) -> PartSummary:
        return self.file.result.parts[self.stream][day_key(self.day)]

    @property
    def file_name(self) -> str:
        return self.file.params.file

    @property
    def is_main(self) -> bool:
        """Whether this is a day that the file is about."""
        days = self.file.result.parts[self.stream]
        return self.day in main_days({parse_day(day): summary.rows for day, summary in days.items()})

    @property
    def file_rows(self) -> int:
        """The rows of the whole file, usable or not."""
        days = self.file.result.parts[self.stream].values()
        return sum(day.rows + day.quarantined for day in days) + self.file.result.other_kinds

    def keys(self, table: str) -> list[str]:
        return self.file.manifest.files.get(f"{table}/{day_key(self.day)}", [])


def vanished_files(project: Project, source: str) -> list[StoredFile]:
    present = {file.key for file in find_files(project.settings, source)}
    gone = set(project.lake.keys(FILES.path(source))) - present
    return [file for file in stored_files(project, source) if file.key in gone] if gone else []


def is_job_part(name: str) -> bool:
    return any(re.match(pattern, Path(name).name) for pattern in _PART_NAMES)


def replaced_by(name: str, days: Mapping[str, PartSummary], source: str, vanished: Sequence[StoredFile]) -> list[str]:
    """The fingerprints of the vanished parts whose place a new part takes: of its folder, and of the same times."""
    return [
        old.manifest.fingerprint
        for old in vanished
        if is_job_part(old.params.file) and Path(old.params.file).parent == Path(name).parent
        if any(_overlap(held, days[day]) for day, held in old.result.parts.get(source, {}).items() if day in days)
    ]


def _overlap(old: PartSummary, new: PartSummary) -> bool:
    if not (old.first_time and new.first_time and new.last_time):
        return bool(new.rows)
    return new.first_time <= (old.last_time or old.first_time) and old.first_time <= new.last_time


def stored_files(project: Project, source: str) -> list[StoredFile]:
    """The files that were read under the source's present `path`, by name."""
    lake, path = project.lake, fingerprint(project.settings.sources[source].path)
    manifests = filter(None, (lake.manifest(FILES.path(source), key) for key in lake.keys(FILES.path(source))))
    current = [file for file in map(StoredFile.of, manifests) if file.params.path == path]
    return sorted(current, key=lambda file: file.params.file)


def stored_columns(project: Project, source: str) -> dict[str, str]:
    """The user's columns that any stored file of the source has."""
    return {name: header for file in stored_files(project, source) for name, header in file.result.columns.items()}


def parts_by_day(project: Project, source: str, stream: str) -> dict[date, list[Part]]:
    files = stored_files(project, source)
    present = {file.key for file in find_files(project.settings, source)}
    replaced = {old for file in files for old in file.result.replaces}
    files = [file for file in files if file.key in present or file.manifest.fingerprint not in replaced]
    is_table = source in project.settings.tables.named
    own = {day: _still_counted(parts, is_table) for day, parts in _group(files, source, present).items()}
    if stream == source:
        return own
    counted = {part.file.key for parts in own.values() for part in parts}
    return _group([file for file in files if file.key in counted], stream, present)


def main_days(rows_by_day: Mapping[date, int]) -> list[date]:
    """The days that a file is about, as against those to which it only adds some late rows."""
    most = max(rows_by_day.values(), default=0)
    return [day for day, rows in rows_by_day.items() if rows * 10 >= most]


def _group(files: Sequence[StoredFile], stream: str, present: set[str]) -> dict[date, list[Part]]:
    grouped = defaultdict(list)
    for file in files:
        for day in map(parse_day, file.result.parts.get(stream, ())):
            grouped[day].append(Part(file, stream, day, file.key in present))
    return dict(grouped)


def _still_counted(parts: Sequence[Part], is_table: bool) -> list[Part]:
    if any(part.summary.rows and part.is_main for part in parts):
        parts = [part for part in parts if not part.file.result.empty]
    counted, vanished = ([part for part in parts if part.present == present] for present in (True, False))
    if is_table and counted:
        return counted
    # One small part has too few hashes to compare with a large one, so the parts are then judged together.
    together = _share_in(vanished, counted)
    # A faulty file comes last, since it keeps its day blocked only where no other file has taken its place.
    for part in sorted(vanished, key=lambda part: part.file.result.fault is not None):
        share = _share_in([part], counted)
        if not (
            counted and (part.file.result.fault is not None or ((together or 0) if share is None else share) > 0.5)
        ):
            counted.append(part)
    return sorted(counted, key=lambda part: part.file_name)


def _share_in(parts: Sequence[Part], others: Sequence[Part]) -> float | None:
    """The share of the parts' rows that are in the others too, or None where no hashes can be compared."""
    hashes = [found for part in parts for found in part.summary.min_hashes]
    if len(set(hashes)) < len(hashes):  # rows that repeat within a file would repeat between files too
        return float(
            any((other.summary.min_hashes, other.summary.rows) == (hashes, parts[0].summary.rows) for other in others)
        )
    full = [other.summary.min_hashes for other in others if len(other.summary.min_hashes) == MIN_HASHES]
    known, largest = {found for other in others for found in other.summary.min_hashes}, min(map(max, full), default=inf)
    comparable = [found in known for found in hashes if found <= largest or found in known]
    return sum(comparable) / len(comparable) if comparable else None
