"""The first rows of the files given to `init`, and what each column's values look like."""

import os.path
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from installcast.config.sources import Source
from installcast.ingest import values
from installcast.ingest.formats import FileFault, NoHeader, open_file
from installcast.ingest.locations import day_in
from installcast.ingest.proposal import names
from installcast.lake.engine import DuckDB
from installcast.schema.columns import stored_name

SAMPLED_ROWS = 100_000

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
        strays = round(self.filled * (1 - self.share_of(*values.YES, *values.NO)))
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
    rows: int
    columns: dict[str, Column]
    reading: dict[str, Any] = field(default_factory=dict)  # settings


def sample_files(engine: DuckDB, files: Sequence[Path], scratch: Path) -> list[Sample]:
    """One sample for each set of files that are named as the same source or, failing that, have the same columns."""
    groups: dict[object, list[tuple[Path, Source]]] = defaultdict(list)
    for file in sorted({Path(os.path.normpath(file.absolute())) for file in files}):
        source, columns = _look_at(engine, file, scratch)
        groups[_kind_of(file) or columns].append((file, source))
    samples = []
    for number, alike in enumerate(groups.values()):
        file, source = max(alike, key=lambda member: member[0].stat().st_size)
        with open_file(engine, file, source, scratch, shown=str(file)) as text:
            engine.connection.execute(f"CREATE TEMP TABLE sample_{number} AS {text.rows(limit=SAMPLED_ROWS)}")
        path, reading = _pattern([file for file, _ in alike]), {"header": source.header} if source.header else {}
        samples.append(profile(engine, f"sample_{number}", list(text.headers.values()), path, _kind_of(file), reading))
        if not samples[-1].rows:
            raise FileFault(file, "it has a header but no rows")
    return samples


def _look_at(engine: DuckDB, file: Path, scratch: Path) -> tuple[Source, tuple[str, ...]]:
    """How to read a file, and its columns. Where the first row is data, the columns are numbered."""
    if not file.is_file():
        raise FileFault(file, "no such file")
    source = Source(path=str(file))
    try:
        with open_file(engine, file, source, scratch, shown=str(file), sample=True) as text:
            return source, tuple(text.cells)
    except NoHeader as fault:
        header = [f"column_{position}" for position in range(1, fault.width + 1)]
        return Source(path=str(file), header=header), tuple(header)


def profile(
    engine: DuckDB, table: str, headers: Sequence[str], path: str, kind: str | None, reading: dict[str, Any]
) -> Sample:
    columns = {}
    for header in headers:
        found = engine.rows(
            "SELECT coalesce(sum(total), 0)::BIGINT AS filled, count(*) AS distinct,"
            f" max_by([value, total::VARCHAR], (total, value), {_COMMONEST}) AS commonest,"
            f" coalesce(sum(total) FILTER ({values.number('value', '.')} IS NOT NULL"
            f" OR {values.is_empty('value')}), 0)::BIGINT AS numbers,"
            r" coalesce(sum(total) FILTER (regexp_full_match(value, '[^,]*\.\d*[1-9]\d*')), 0)::BIGINT AS fractions,"
            r" coalesce(sum(total) FILTER (regexp_full_match(value, '-?[\d. ]+,\d+')), 0)::BIGINT AS comma_fractions"
            f" FROM (SELECT {stored_name(header)} AS value, count(*) AS total FROM {table} GROUP BY 1)"
            " WHERE value IS NOT NULL"
        )[0]
        found["commonest"] = {value: int(rows) for value, rows in found["commonest"] or ()}
        columns[header] = Column(header, **found)
    rows = engine.rows(f"SELECT count(*) AS total FROM {table}")[0]["total"]
    return Sample(path, kind, table, rows, columns, reading)


def _kind_of(file: Path) -> str | None:
    """What the file's name says it holds; or its folder's, where the name is just a date or a part's number."""
    folders = file.parents[:2] if re.fullmatch(r"(part|data)?[\W\d_]*", file.name.partition(".")[0]) else ()
    for name in (file.name, *(folder.name for folder in folders)):
        if kind := next((kind for kind, pattern in names.SOURCES.items() if names.mentions(pattern, name)), None):
            return kind
    return None


def _pattern(files: Sequence[Path]) -> str:
    """A path that names all the files, and those of days to come."""
    if len(files) == 1:
        return str(files[0])
    paths = set()
    for file in files:
        day = day_in(str(file))
        paths.add(re.sub(f"{day}|{day:%Y%m%d}", "{day}", str(file)) if day else str(file))
    if len({len(Path(path).parts) for path in paths}) > 1:
        raise FileFault(files[0], "files of one log must lie equally deep for one `path` to name them")
    return str(Path(*map(_wildcard, zip(*(Path(path).parts for path in paths), strict=True))))


def _wildcard(spellings: Sequence[str]) -> str:
    if len(set(spellings)) == 1:
        return spellings[0]
    start = _common_start(spellings)
    end = _common_start([spelling[len(start) :][::-1] for spelling in spellings])[::-1]
    return f"{start.rstrip('0123456789')}*{end.lstrip('0123456789')}"


def _common_start(texts: Sequence[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071 (letter by letter is what is meant)
