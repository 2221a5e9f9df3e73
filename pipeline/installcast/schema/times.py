"""The spellings of a time, and reading them in Python. Ingest does so in SQL; a property test holds the two equal."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache

EPOCH_FORMAT = "%s"
FIRST_YEAR, LAST_YEAR = 2000, 2099  # the likes of 1970-01-01 and 9999-12-31 stand for no time at all

ISO_PATTERN = r"\d{4}-\d\d-\d\d([T ]\d\d?:\d\d(:\d\d(\.\d+)?)?)?"
OFFSET_PATTERN = r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d)(:\d\d(?:\.\d+)?)? ?(?:Z|UTC|GMT|(?:UTC|GMT)?([+-]\d\d(?::?\d\d)?))"
EPOCH_PATTERN = r"\d{9,19}(\.\d+)?"
DAY_AND_HOUR_PATTERN = r"20\d{8}"  # as likely YYYYMMDDHH as seconds, so it is not read
SPREADSHEET_PATTERN, SPREADSHEET_EPOCH = r"\d{5}(\.\d+)?", 25569  # in days; the second is 1970-01-01

DAY_FIRST, MONTH_FIRST = ("%d/%m/%Y", "%d-%m-%Y"), ("%m/%d/%Y", "%m-%d-%Y")
PLAIN_DATES = ("%d.%m.%Y", "%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
YEAR_FIRST = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d")
CLOCKS = (" %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p", "")

_ISO, _OFFSET, _EPOCH, _DAY_AND_HOUR, _SPREADSHEET = (
    re.compile(pattern, re.ASCII)
    for pattern in (ISO_PATTERN, OFFSET_PATTERN, EPOCH_PATTERN, DAY_AND_HOUR_PATTERN, SPREADSHEET_PATTERN)
)
_CLOCK_START = re.compile(r"\s\d\d?:|\Z")
_EPOCH_START = datetime(1970, 1, 1, tzinfo=UTC)


def parse_time(text: str, zone: tzinfo, format: str | None = None, dates: Sequence[str] = ()) -> datetime | None:
    """The time that `text` spells, in UTC. `dates` is DAY_FIRST or MONTH_FIRST, where the order is known."""
    try:
        if format == EPOCH_FORMAT:
            moment: datetime | None = _epoch(text)
        elif format:
            moment = _first_match(text, (format,)) or _iso(text)
        else:
            moment = _iso(text) or _guessed(text, tuple(dates))
    except (ValueError, OverflowError):
        return None
    return moment and in_utc(moment, zone)


def in_utc(moment: datetime, zone: tzinfo) -> datetime | None:
    """None for a time outside the century. A time with no zone is in `zone`."""
    if not FIRST_YEAR - 1 <= moment.year <= LAST_YEAR + 1:
        return None
    if moment.tzinfo is None:
        # Where a change of the clocks allows two readings, DuckDB takes the later.
        offset = min(zone.utcoffset(moment) or timedelta(), zone.utcoffset(moment.replace(fold=1)) or timedelta())
        moment = (moment - offset).replace(tzinfo=UTC)
    moment = moment.astimezone(UTC)
    return moment if FIRST_YEAR <= moment.year <= LAST_YEAR else None


def date_formats(year_last: Sequence[str], year_first: Sequence[str] = ()) -> tuple[str, ...]:
    """Short years come first, since DuckDB's %Y would read 24 as the year 24."""
    return (*(day.replace("%Y", "%y") for day in year_last), *year_last, *year_first)


def _iso(text: str) -> datetime | None:
    if found := _OFFSET.fullmatch(text):
        text = f"{found[1]}{found[2] or ''}{found[3] or 'Z'}"
    elif not _ISO.fullmatch(text):
        return None
    elif text[12:13] == ":":
        text = f"{text[:11]}0{text[11:]}"
    if text[11:16] == "24:00" and not (start := datetime.fromisoformat(f"{text[:11]}00{text[13:]}")).second:
        return None if start.microsecond else start + timedelta(days=1)
    return datetime.fromisoformat(text)


def _guessed(text: str, dates: tuple[str, ...]) -> datetime | None:
    if _EPOCH.fullmatch(text):
        return None if _DAY_AND_HOUR.fullmatch(text) else _epoch(text)
    if _SPREADSHEET.fullmatch(text):
        seconds = int((float(text) - SPREADSHEET_EPOCH) * 86_400 + 0.5)
        return _EPOCH_START.replace(tzinfo=None) + timedelta(seconds=seconds)
    # The day and the clock are read apart, which spares trying each pair of their formats.
    cut = next(_CLOCK_START.finditer(text)).start()
    day = _first_match(text[:cut].strip(), date_formats((*dates, *PLAIN_DATES), YEAR_FIRST))
    clock = day and _first_match(text[cut:].rstrip(), CLOCKS)
    return datetime.combine(day, clock.time()) if day and clock else None


def _epoch(text: str) -> datetime:
    """Seconds, milliseconds, microseconds or nanoseconds: only one of them gives a time in this century."""
    number = float(text)
    scale = 1e6 if number < 1e11 else 1e3 if number < 1e14 else 1 if number < 1e17 else 1e-3
    return _EPOCH_START + timedelta(microseconds=round(number * scale))


@lru_cache(maxsize=256)  # a day's requests share their date
def _first_match(text: str, formats: tuple[str, ...]) -> datetime | None:
    for format in formats:
        with suppress(ValueError):
            return datetime.strptime(text, format)  # noqa: DTZ007 (the zone is applied later)
    return None
