"""The rows of a staged file that cannot be used, each with its line in the file and the reason."""

from dataclasses import replace
from datetime import date
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from installcast.ingest.forgotten import Forgotten
from installcast.ingest.formats import BadRow, Reader
from installcast.lake.engine import DuckDB

_KEPT_CHARACTERS = 500


def bad_rows(engine: DuckDB, file: Reader, limit: int | None = None) -> list[BadRow]:
    query = (
        f"SELECT rowid, reason, day FROM staged WHERE wanted AND reason IS NOT NULL {f'LIMIT {limit}' * bool(limit)}"
    )
    unusable = {position: (reason, day) for position, reason, day in engine.connection.execute(query).fetchall()}
    found = islice(file.bad_rows(unusable), limit)
    return [replace(row, text=row.text and row.text.rstrip("\n")[:_KEPT_CHARACTERS]) for row in found]


def with_days(engine: DuckDB, rows: list[BadRow], file_day: date | None) -> list[BadRow]:
    """Give a row whose time is unreadable its file's day, or else that of the nearest readable row before it."""
    if file_day or all(row.day for row in rows):
        return [replace(row, day=row.day or file_day) for row in rows]
    days = pc.fill_null_backward(pc.fill_null_forward(engine.query("SELECT day FROM staged")["day"]))
    return [replace(row, day=row.day or days[max(row.position, 0)].as_py()) for row in rows]


def without_users(rows: list[BadRow], forgotten: Forgotten) -> list[BadRow]:
    masked = ((row, *forgotten.masked_row(row.reason, row.text)) for row in rows)
    return [replace(row, reason=reason, text=text) for row, reason, text in masked]


def as_table(rows: list[BadRow], file_name: str) -> pa.Table:
    return pa.table(
        {
            "file": [file_name] * len(rows),
            "line": [row.line for row in rows],
            "reason": [row.reason for row in rows],
            "text": pa.array([row.text for row in rows], pa.string()),
        }
    )
