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
from typing import Any

from installcast.ingest.formats import FileColumns
from installcast.ingest.layout import Layout
from installcast.ingest.locations import SourceFile, find_files
from installcast.ingest.part_writer import MIN_HASHES
from installcast.lake import Manifest, Project
from installcast.schema.days import day_key, parse_day
from installcast.schema.hashing import fingerprint

# How Spark, Hive, Athena, BigQuery and Arrow name the parts of one output. The names change when it is written again.
_PART_NAME = re.compile(r"part-(\w-)?\d|\d{6}_\d|\d{8}_\d{6}_\d{5}_|(.*\D)?0{6}\d{6}(\.|$)|[0-9a-f]{32}-\d+\.")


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

    @property
    def min_hashes(self) -> list[int]:
        """The smallest hashes of its rows, which are a sample that any part with the same rows shares."""
        return list(self.facts.get("marks", []))

    @property
    def is_main(self) -> bool:
        """Whether this is a day that the file is about."""
        days = self.file.facts["parts"][self.stream]
        return self.day in main_days({parse_day(day): found.get("rows", 0) for day, found in days.items()})

    @property
    def file_rows(self) -> int:
        """The rows of the whole file, usable or not."""
        days = self.file.facts["parts"][self.stream].values()
        read = sum(day.get("rows", 0) + day.get("quarantined", 0) for day in days)
        return int(read + self.file.facts.get("other_kinds", 0))

    def count(self, fact: str) -> int:
        return int(self.facts.get(fact, 0))

    def keys(self, table: str) -> list[str]:
        return self.file.files.get(f"{table}/{day_key(self.day)}", [])


def file_kind(source: str) -> str:
    return f"files/{source}"


def file_settings(project: Project, layout: Layout, file: SourceFile) -> dict[str, Any]:
    settings = {**layout.reading_settings, "file": file.name, "content": file.digest(project, layout.name)}
    return settings | ({"partitions": partitions} if (partitions := layout.partitions(file)) else {})


def file_columns(file: Manifest) -> FileColumns:
    return FileColumns(file.facts["headers"], *(file.facts.get(fact, []) for fact in ("lists", "structs", "omittable")))


def vanished_files(project: Project, source: str) -> list[Manifest]:
    present = {file.key for file in find_files(project.settings, source)}
    gone = set(project.lake.keys(file_kind(source))) - present
    return [file for file in stored_files(project, source) if file.key in gone] if gone else []


def is_job_part(name: str) -> bool:
    return bool(_PART_NAME.match(Path(name).name))


def replaced_by(name: str, days: Mapping[str, Any], source: str, vanished: Sequence[Manifest]) -> list[str]:
    """The fingerprints of the vanished parts whose place a new part takes: of its folder, and of the same times."""
    return [
        old.fingerprint
        for old in vanished
        if is_job_part(old.settings["file"]) and Path(old.settings["file"]).parent == Path(name).parent
        if any(_overlap(held, days[day]) for day, held in old.facts["parts"].get(source, {}).items() if day in days)
    ]


def _overlap(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    if not (old.get("last_time") and new.get("last_time")):
        return bool(new.get("rows"))
    return bool(new["first_time"] <= old["last_time"] and old["first_time"] <= new["last_time"])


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
    replaced = {old for file in files for old in file.facts.get("replaces", ())}
    files = [file for file in files if file.key in present or file.fingerprint not in replaced]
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
    if any(part.count("rows") and part.is_main for part in parts):
        parts = [part for part in parts if not part.file.facts.get("empty")]
    counted, vanished = ([part for part in parts if part.present == present] for present in (True, False))
    if is_table and counted:
        return counted
    # One small part has too few hashes to compare with a large one, so the parts are then judged together.
    together = _share_in(vanished, counted)
    # A faulty file comes last, since it keeps its day blocked only where no other file has taken its place.
    for part in sorted(vanished, key=lambda part: "fault" in part.file.facts):
        share = _share_in([part], counted)
        if not (counted and ("fault" in part.file.facts or ((together or 0) if share is None else share) > 0.5)):
            counted.append(part)
    return sorted(counted, key=lambda part: part.file_name)


def _share_in(parts: Sequence[Part], others: Sequence[Part]) -> float | None:
    """The share of the parts' rows that are in the others too, or None where no hashes can be compared."""
    hashes = [found for part in parts for found in part.min_hashes]
    if len(set(hashes)) < len(hashes):  # rows that repeat within a file would repeat between files too
        return float(
            any((other.min_hashes, other.count("rows")) == (hashes, parts[0].count("rows")) for other in others)
        )
    full = [other.min_hashes for other in others if len(other.min_hashes) == MIN_HASHES]
    known, largest = {found for other in others for found in other.min_hashes}, min(map(max, full), default=inf)
    comparable = [found in known for found in hashes if found <= largest or found in known]
    return sum(comparable) / len(comparable) if comparable else None
