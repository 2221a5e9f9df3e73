"""Which stored parts of files make up each day.

A file that has vanished upstream still counts, unless its rows have come again under another name. Files read under
another `path` do not count.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from installcast.ingest.layout import Layout
from installcast.ingest.locations import SourceFile, find_files
from installcast.ingest.parts import MARKS
from installcast.lake import Manifest, Project
from installcast.schema.days import day_key, parse_day
from installcast.schema.hashing import fingerprint


@dataclass(frozen=True)
class Part:
    """What one file holds of one stream and day."""

    file: Manifest
    stream: str
    day: date
    present: bool

    @property
    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = self.file.facts["parts"][self.stream][day_key(self.day)]
        return facts

    @property
    def file_name(self) -> str:
        return str(self.file.settings["file"])

    def count(self, fact: str) -> int:
        return int(self.facts.get(fact, 0))

    def keys(self, table: str) -> list[str]:
        return self.file.files.get(f"{table}/{day_key(self.day)}", [])


def file_kind(source: str) -> str:
    return f"files/{source}"


def file_settings(project: Project, layout: Layout, file: SourceFile) -> dict[str, Any]:
    return {**layout.reading_settings, "file": file.name, "content": file.digest(project, layout.name)}


def stored_files(project: Project, source: str) -> list[Manifest]:
    """The manifests of the files that were read under the source's present `path`, by name."""
    lake, path = project.lake, fingerprint(project.settings.sources[source].path)
    manifests = (lake.manifest(file_kind(source), key) for key in lake.keys(file_kind(source)))
    current = [manifest for manifest in manifests if manifest and manifest.settings["path"] == path]
    return sorted(current, key=lambda manifest: manifest.settings["file"])


def stored_columns(project: Project, source: str) -> dict[str, str]:
    """The user's columns that any stored file of the source has."""
    return {name: header for file in stored_files(project, source) for name, header in file.facts["columns"].items()}


def parts_by_day(project: Project, source: str, stream: str) -> dict[date, list[Part]]:
    files = stored_files(project, source)
    present = {file.key for file in find_files(project.settings, source)}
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


def _group(files: Sequence[Manifest], stream: str, present: set[str]) -> dict[date, list[Part]]:
    grouped = defaultdict(list)
    for file in files:
        for day in map(parse_day, file.facts["parts"].get(stream, ())):
            grouped[day].append(Part(file, stream, day, file.key in present))
    return dict(grouped)


def _still_counted(parts: Sequence[Part], is_table: bool) -> list[Part]:
    counted = [part for part in parts if part.present]
    if is_table and counted:
        return counted
    # A faulty file comes last, since it keeps its day blocked only where no other file has taken its place.
    for part in sorted((part for part in parts if not part.present), key=lambda part: "fault" in part.file.facts):
        if not (counted and ("fault" in part.file.facts or _came_again(part, counted))):
            counted.append(part)
    return sorted(counted, key=lambda part: part.file_name)


def _came_again(part: Part, others: Sequence[Part]) -> bool:
    """Whether most of a part's rows are in the others, judged by the smallest row hashes of each (its marks)."""
    marks = part.facts.get("marks", [])
    other_marks = [other.facts.get("marks", []) for other in others]
    if len(set(marks)) < len(marks):  # rows that repeat within a file would repeat between files too
        return any(other.facts.get("marks") == marks and other.count("rows") == part.count("rows") for other in others)
    horizon = min((max(found) for found in other_marks if len(found) == MARKS), default=float("inf"))
    known = {mark for found in other_marks for mark in found}
    comparable = [mark for mark in marks if mark <= horizon or mark in known]
    return 2 * len(known.intersection(comparable)) > len(comparable)
