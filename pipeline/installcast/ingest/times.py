"""SQL that reads times from text, into UTC."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import duckdb

from installcast.ingest.formats import SAMPLE_ROWS, Reader
from installcast.lake.engine import DuckDB
from installcast.schema import times
from installcast.schema.columns import sql_text
from installcast.schema.errors import InputError
from installcast.schema.times import DAY_FIRST, MONTH_FIRST

_EITHER_ORDER = r"^\d\d?[/-]\d\d?[/-]\d\d"


@dataclass(frozen=True)
class TimeReader:
    format: str | None = None
    zone: str = "UTC"
    ordered_dates: tuple[str, ...] = ()  # day or month first, once a file has shown which

    def sql(self, text: str) -> str:
        """The time that `text` spells, or NULL. `plausible` has still to be applied."""
        if self.format == times.EPOCH_FORMAT:
            return _epoch(text)
        if self.format is None:
            return f"CASE {self._iso_cases(text)} {self._guessed_cases(text)} END"
        stated = f"try_strptime({text}, {sql_text(self.format)})"
        stated = f"CAST({stated} AS TIMESTAMP)" if "%z" in self.format.lower() else self._from_local(stated)
        return f"coalesce({stated}, CASE {self._iso_cases(text)} END)"

    def for_file(self, engine: DuckDB, file: Reader, columns: Sequence[str], setting: str) -> Self:
        """Learn whether dates such as 03/04/2024 have the day or the month first, from those that show it."""
        values = f"SELECT unnest([{', '.join(columns)}]) AS text FROM"
        shaped = f"WHERE regexp_matches(text, '{_EITHER_ORDER}')"
        if not engine.rows(f"FROM ({values} ({file.rows(limit=SAMPLE_ROWS // 10)})) {shaped} LIMIT 1"):
            return self
        found = engine.rows(
            "SELECT count(day_first) AS day_first, count(month_first) AS month_first,"
            " min(text) FILTER (day_first <> month_first) AS doubtful"
            f" FROM (SELECT text, {_spelt('text', DAY_FIRST)} AS day_first, {_spelt('text', MONTH_FIRST)}"
            f" AS month_first FROM ({values} ({file.rows()})) {shaped})"
        )[0]
        # One mistyped date must not settle the order of all the others.
        margin = abs(found["day_first"] - found["month_first"])
        if found["doubtful"] and margin <= max(found["day_first"], found["month_first"]) // 100:
            raise InputError(
                f"{file.shown}: {found['doubtful']!r} is ambiguous, as the day or the month may come first;"
                f' set {setting}, for example to "%d/%m/%Y %H:%M" or "%m/%d/%Y %H:%M"'
            )
        return replace(self, ordered_dates=DAY_FIRST if found["day_first"] > found["month_first"] else MONTH_FIRST)

    def check_format(self, engine: DuckDB, file: Reader, setting: str) -> None:
        if self.format is None:
            return
        try:
            engine.rows(f"SELECT {self.sql('text')} IS NULL FROM (SELECT '' AS text)")
        except (duckdb.InvalidInputException, duckdb.NotImplementedException):
            raise InputError(
                f"{file.shown}: {setting} {self.format!r} is not a strptime format that can be read"
            ) from None

    def _iso_cases(self, text: str) -> str:
        local = self._from_local(f"TRY_CAST({text} AS TIMESTAMP)")
        pieces = f"regexp_extract({text}, '^{times.OFFSET_PATTERN}$', ['minute', 'second', 'offset'])"
        spelt_out = f"{pieces}.minute || coalesce(nullif({pieces}.second, ''), ':00') || {pieces}.offset"
        # The LIKE cases only spare the commonest spellings a regular expression.
        return (
            f"WHEN {text} IS NULL THEN NULL WHEN {text} LIKE '____-__-_____:__:__' THEN {local}"
            f" WHEN {text} LIKE '____-__-__T__:__:__%Z' THEN TRY_CAST({text} AS TIMESTAMP)"
            f" WHEN regexp_full_match({text}, '{times.ISO_PATTERN}') THEN {local}"
            f" WHEN regexp_full_match({text}, '{times.OFFSET_PATTERN}')"
            f" THEN CAST(TRY_CAST({spelt_out} AS TIMESTAMPTZ) AS TIMESTAMP)"
        )

    def _guessed_cases(self, text: str) -> str:
        days = f"(CAST({text} AS DOUBLE) - {times.SPREADSHEET_EPOCH})"
        serial = f"make_timestamp(CAST(round({days} * 86400) AS BIGINT) * 1000000)"
        spelt = _spelt(text, (*self.ordered_dates, *times.PLAIN_DATES), times.YEAR_FIRST)
        return (
            f"WHEN regexp_full_match({text}, '{times.DAY_AND_HOUR_PATTERN}') THEN NULL"
            f" WHEN regexp_full_match({text}, '{times.EPOCH_PATTERN}') THEN {_epoch(text)}"
            f" WHEN regexp_full_match({text}, '{times.SPREADSHEET_PATTERN}') THEN {self._from_local(serial)}"
            f" ELSE {self._from_local(spelt)}"
        )

    def _from_local(self, moment: str) -> str:
        return moment if self.zone == "UTC" else f"CAST(timezone({sql_text(self.zone)}, {moment}) AS TIMESTAMP)"


def plausible(moment: str) -> str:
    """`moment`, or NULL for the likes of 1970-01-01 and 9999-12-31, which stand for no time at all."""
    start, end = f"TIMESTAMP '{times.FIRST_YEAR}-01-01'", f"TIMESTAMP '{times.LAST_YEAR + 1}-01-01'"
    return f"CASE WHEN {moment} >= {start} AND {moment} < {end} THEN {moment} END"


def _epoch(text: str) -> str:
    """Seconds, milliseconds, microseconds or nanoseconds: only one of them gives a time in this century."""
    number = f"TRY_CAST({text} AS DOUBLE)"
    scale = (
        f"CASE WHEN {number} < 1e11 THEN 1e6 WHEN {number} < 1e14 THEN 1e3 WHEN {number} < 1e17 THEN 1 ELSE 1e-3 END"
    )
    return f"CASE WHEN {number} BETWEEN 0 AND 9e18 THEN make_timestamp(CAST({number} * {scale} AS BIGINT)) END"


def _spelt(text: str, year_last: Sequence[str], year_first: Sequence[str] = ()) -> str:
    formats = product(times.date_formats(year_last, year_first), times.CLOCKS)
    return f"try_strptime({text}, [{', '.join(sql_text(day + clock) for day, clock in formats)}])"
