"""The first rows of the files given to `init`, and what each column's values look like."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any

from installcast.config.sources import Source
from installcast.ingest import values
from installcast.ingest.formats import EmptyFile, FileFault, NoHeader, open_file
from installcast.ingest.proposal import paths
from installcast.ingest.proposal.grouping import Group, group_files
from installcast.lake.engine import DuckDB
from installcast.schema.columns import stored_name
from installcast.schema.lists import list_values
from installcast.schema.values import read_label

logger = logging.getLogger(__name__)

SAMPLED_ROWS = 100_000

_SAMPLED_FILES = 100
_COMMONEST = 50


@dataclass(frozen=True)
class Column:
    name: str
    filled: int
    distinct: int
    commonest: dict[str, int]  # rows by value, most first
    numbers: int
    fractions: int
    comma_fractions: int

    @property
    def stored(self) -> str:
        return stored_name(self.name)

    @property
    def is_label(self) -> bool:
        strays = self.filled - sum(rows for value, rows in self.commonest.items() if read_label(value) is not None)
        # One stray cell may be a row of totals or units.
        return self.filled > 0 and strays <= max(0.01 * self.filled, self.filled > 10)

    def share_of(self, *texts: str) -> float:
        return sum(rows for value, rows in self.commonest.items() if value.casefold() in texts) / max(self.filled, 1)


@dataclass(frozen=True)
class Sample:
    """Files that are alike, and so one source."""

    path: str  # a pattern, where there are several
    kind: str | None  # the source that the files' names suggest
    table: str  # holds the rows, in the engine
    rows: int = 0
    columns: dict[str, Column] = field(default_factory=dict)
    reading: dict[str, Any] = field(default_factory=dict)  # settings
    lists: dict[str, str | None] = field(default_factory=dict)  # the separator, where it is text; not among `columns`
    nested_lists: tuple[str, ...] = ()
    time_partitions: tuple[str, ...] = ()
    optional: bool = False  # it may be left out where it fits nowhere


def sample_files(engine: DuckDB, arguments: Sequence[Path], scratch: Path) -> list[Sample]:
    """One sample for each source that the files and folders hold. All are of one day, so that their ids overlap."""
    groups = group_files(arguments, lambda file: _look_at(engine, file, scratch)[1])
    holders = Counter(day for group in groups for day in set(map(paths.day_of, group.files)))
    sizes: Counter[date | None] = Counter()
    for file in (file for group in groups for file in group.files):
        sizes[paths.day_of(file)] += file.stat().st_size
    samples, faults = [], []
    for number, group in enumerate(groups):
        days = sorted(dict.fromkeys(map(paths.day_of, group.files)), key=lambda day: (-holders[day], -sizes[day]))
        try:
            samples.append(_sample(engine, f"sample_{number}", group, days, scratch))
        except FileFault as fault:
            if not group.optional:
                raise
            faults.append(fault)
    if not samples:
        raise faults[0]
    for skipped in faults:
        logger.warning("Left out %s", skipped)
    return samples


def _sample(engine: DuckDB, table: str, group: Group, days: Sequence[date | None], scratch: Path) -> Sample:
    """Sample the first of `days` that has rows."""
    for day in days:
        files = [file for file in group.files if paths.day_of(file) == day]
        with suppress(EmptyFile):
            sample = _read(engine, Sample(group.path, group.kind, table, optional=group.optional), files, scratch)
            marker = paths.find_marker(group.files, group.path)
            return replace(sample, reading=sample.reading | ({"marker": marker} if marker else {}))
    raise FileFault(group.path, "it is empty, or has a header but no rows")


def _read(engine: DuckDB, sample: Sample, files: Sequence[Path], scratch: Path) -> Sample:
    """The columns are those of the largest file, and the keys that JSON writers leave out of it."""
    largest = max(files, key=lambda file: file.stat().st_size)
    source, own = _look_at(engine, largest, scratch)
    headers: dict[str, str] = {}
    lists: dict[str, str | None] = {}
    nested: dict[str, None] = {}
    parts, rows = [], 0
    for number, file in enumerate(files[:_SAMPLED_FILES]):
        with suppress(EmptyFile), open_file(engine, file, source, scratch, shown=str(file)) as reader:
            part = f"{sample.table}_part_{number}"
            engine.connection.execute(
                f"CREATE OR REPLACE TEMP TABLE {part} AS {reader.rows(limit=SAMPLED_ROWS - rows)}"
            )
            parts.append(f"FROM {part}")
            rows += engine.rows(f"SELECT count(*) AS total FROM {part}")[0]["total"]
            kept = (item for item in reader.headers.items() if item[0] in own or reader.columns.may_omit(item[1]))
            headers |= dict(kept)
            lists |= dict.fromkeys(reader.columns.lists)
            nested |= dict.fromkeys(reader.columns.nested_lists)
        if rows == SAMPLED_ROWS:
            break
    if not rows:
        raise EmptyFile(largest, "no rows")
    engine.define(sample.table, " UNION ALL BY NAME ".join(parts))
    reading = source.model_dump(include={"header", "separator"}, exclude_none=True)
    sample = replace(
        sample, reading=reading, nested_lists=tuple(nested), time_partitions=paths.time_partitions(largest)
    )
    sample = profile(engine, sample, [header for header in headers.values() if header not in nested])
    # Kept apart, so that no list is given a role.
    lists = {
        header: separator
        for header, column in sample.columns.items()
        if (separator := None if header in lists else _separator(column)) or header in lists
    }
    columns = {header: column for header, column in sample.columns.items() if header not in lists}
    return replace(sample, columns=columns, lists=lists)


def _separator(column: Column) -> str | None:
    """Text holds lists where its cells have differing numbers of values, and those recur. `auth0|123` is one id."""
    cells = list(column.commonest)
    separator = "," if cells and all(cell.startswith("[") and cell.endswith("]") for cell in cells) else "|"
    lists = [list_values(cell, separator) for cell in cells]
    seen = Counter(value for each in lists for value in each)
    several = sum(len(each) > 1 for each in lists)
    varied = separator == "," or len(set(map(len, lists))) > 1
    return separator if varied and several * 5 >= len(cells) and len(seen) < seen.total() else None


def _look_at(engine: DuckDB, file: Path, scratch: Path) -> tuple[Source, tuple[str, ...]]:
    """How to read a file, and its columns. Where the first row is data, the columns are numbered."""
    source = Source(path=str(file))
    try:
        with open_file(engine, file, source, scratch, shown=str(file), sample=True) as reader:
            return source, tuple(sorted(reader.cells))
    except NoHeader as fault:
        header = [f"column_{position}" for position in range(1, fault.width + 1)]
        return Source(path=str(file), header=header), tuple(map(stored_name, header))


def profile(engine: DuckDB, sample: Sample, headers: Sequence[str]) -> Sample:
    """The sample with its rows counted and those columns described."""
    columns = {}
    for header in headers:
        found = engine.rows(
            "SELECT coalesce(sum(total), 0)::BIGINT AS filled, count(*) AS distinct,"
            f" max_by([value, total::VARCHAR], (total, value), {_COMMONEST}) AS commonest,"
            f" coalesce(sum(total) FILTER ({values.number('value', '.')} IS NOT NULL"
            f" OR {values.is_empty('value')}), 0)::BIGINT AS numbers,"
            r" coalesce(sum(total) FILTER (regexp_full_match(value, '[^,]*\.\d*[1-9]\d*')), 0)::BIGINT AS fractions,"
            r" coalesce(sum(total) FILTER (regexp_full_match(value, '-?[\d. ]+,\d+')), 0)::BIGINT AS comma_fractions"
            f" FROM (SELECT {stored_name(header)} AS value, count(*) AS total FROM {sample.table} GROUP BY 1)"
            " WHERE value IS NOT NULL"
        )[0]
        found["commonest"] = {value: int(rows) for value, rows in found["commonest"] or ()}
        columns[header] = Column(header, **found)
    rows = engine.rows(f"SELECT count(*) AS total FROM {sample.table}")[0]["total"]
    return replace(sample, rows=rows, columns=columns)
