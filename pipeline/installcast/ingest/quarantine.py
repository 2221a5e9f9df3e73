"""The rows of a staged file that cannot be used, each with its line in the file and the reason."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc

from installcast.ingest.reading import MAX_LINE_BYTES, FileFault, TextFile, open_bytes
from installcast.lake.engine import DuckDB

_KEPT_CHARACTERS = 500
_REJECT_REASONS = {
    "MISSING COLUMNS": "the row has fewer cells than the header",
    "TOO MANY COLUMNS": "the row has more cells than the header",
    "UNQUOTED VALUE": "a quote is out of place",
    "LINE SIZE OVER MAXIMUM": f"the line is longer than the limit of {MAX_LINE_BYTES:,} bytes",
    "INVALID ENCODING": "the text is not UTF-8; set `encoding` to what it is",
}


@dataclass(frozen=True)
class BadRow:
    line: int  # in Parquet, the number of the row
    reason: str
    text: str | None
    position: int  # its rowid in `staged`, or that of the row before it
    day: date | None = None

    def __str__(self) -> str:
        return f"line {self.line}: {self.reason}"


def bad_rows(engine: DuckDB, file: TextFile, limit: int | None = None) -> list[BadRow]:
    """The bad rows in order. DuckDB tells no line numbers, so a file that has any is walked up to the last one."""
    query = (
        f"SELECT rowid, reason, day FROM staged WHERE wanted AND reason IS NOT NULL {f'LIMIT {limit}' * bool(limit)}"
    )
    faulty = {position: (reason, day) for position, reason, day in engine.connection.execute(query).fetchall()}
    if file.format == "parquet":
        return [BadRow(position + 1, reason, None, position, day) for position, (reason, day) in faulty.items()]
    rejected = _rejected_records(engine, file)
    return list(islice(_locate(file, faulty, rejected), limit)) if faulty or rejected else []


def refuse_other_encoding(engine: DuckDB, file: TextFile) -> None:
    """Dropping just the rows with accents would bias the model, so more than a stray few stop the file."""
    reason = _REJECT_REASONS["INVALID ENCODING"]
    unreadable = list(_rejected_records(engine, file).values()).count(reason)
    if unreadable and unreadable * 1000 > engine.rows("SELECT count(*) AS total FROM staged")[0]["total"]:
        raise FileFault(file.shown, str(next((row for row in bad_rows(engine, file) if row.reason == reason), reason)))


def with_days(engine: DuckDB, rows: list[BadRow], file_day: date | None) -> list[BadRow]:
    """Give a row whose time is unreadable its file's day, or else that of the nearest readable row before it."""
    if file_day or all(row.day for row in rows):
        return [replace(row, day=row.day or file_day) for row in rows]
    days = pc.fill_null_backward(pc.fill_null_forward(engine.query("SELECT day FROM staged")["day"]))
    return [replace(row, day=row.day or days[max(row.position, 0)].as_py()) for row in rows]


def as_table(rows: list[BadRow], file_name: str) -> pa.Table:
    return pa.table(
        {
            "file": [file_name] * len(rows),
            "line": [row.line for row in rows],
            "reason": [row.reason for row in rows],
            "text": pa.array([row.text for row in rows], pa.string()),
        }
    )


def _rejected_records(engine: DuckDB, file: TextFile) -> dict[int, str]:
    """Why DuckDB turned records away, by its own count of records, in which a quoted line break starts no new one."""
    if not file.separator:
        return {}
    found = engine.connection.execute("SELECT line, min(error_type::VARCHAR) FROM reject_errors GROUP BY line")
    return {record: _REJECT_REASONS.get(kind, kind.lower()) for record, kind in found.fetchall()}


def _locate(file: TextFile, faulty: dict[int, tuple[str, date | None]], rejected: dict[int, str]) -> Iterator[BadRow]:
    last_position, last_record = max(faulty, default=-1), max(rejected, default=0)
    blank = " \t\r\n\xa0\ufeff" + (file.separator + '"' if file.separator else "")
    position = -1
    for record, (line, text, line_count) in enumerate(_records(file), 1):
        if position >= last_position and record > last_record:
            return
        if record <= file.lines_before_data or not text.strip(blank):
            continue
        if record in rejected:
            if line_count > 1:
                raise FileFault(file.shown, f"line {line}: a quote is left open, and takes in the lines after it")
            yield BadRow(line, rejected[record], text.rstrip("\n")[:_KEPT_CHARACTERS], position)
            continue
        position += 1
        if position in faulty:
            reason, day = faulty[position]
            yield BadRow(line, reason, text.rstrip("\n")[:_KEPT_CHARACTERS], position, day)


def _records(file: TextFile) -> Iterator[tuple[int, str, int]]:
    """Each record's first line, as a number and as text, and how many lines it takes."""
    with io.TextIOWrapper(open_bytes(file.path), encoding="utf-8", errors="replace") as stream:
        lines = enumerate(stream, 1)
        for number, text in lines:
            if not (file.separator and text.count('"') % 2):
                yield number, text, 1
                continue
            reader = csv.reader(chain([text], (more for _, more in lines)), delimiter=file.separator)
            try:
                next(reader)
            except csv.Error:
                raise FileFault(file.shown, f"line {number}: a quote is left open") from None
            yield number, text, reader.line_num
