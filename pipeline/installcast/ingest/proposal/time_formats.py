"""Finding the columns of a sample that hold times, and how they are spelt."""

import re
from dataclasses import dataclass

from installcast.ingest import values
from installcast.ingest.proposal import names
from installcast.ingest.proposal.sampling import Column, Sample
from installcast.ingest.times import TimeReader, plausible
from installcast.lake.engine import DuckDB
from installcast.schema.times import DAY_FIRST, MONTH_FIRST

# Times that are all digits, by their length. Ingest does not guess these, since they also read as numbers.
_COMPACT = {8: ("%Y%m%d", "%y%m%d%H"), 10: ("%Y%m%d%H",), 12: ("%Y%m%d%H%M",), 14: ("%Y%m%d%H%M%S",)}


@dataclass(frozen=True)
class Clock:
    format: str | None = None
    ambiguous: bool = False


def find_clocks(engine: DuckDB, sample: Sample) -> dict[str, Clock]:
    named_as_times = names.named([*names.ANY_TIME, *(found[0] for found in names.TIMES.values())], sample.columns)
    clocks = {}
    for header, column in sample.columns.items():
        spelt_as_times = any(re.search(r"\d[-/.]\w+[-/.]\d|\d:\d\d", value) for value in column.commonest)
        if (header in named_as_times or spelt_as_times) and (clock := _clock(engine, sample, column)):
            clocks[header] = clock
    return clocks


def _clock(engine: DuckDB, sample: Sample, column: Column) -> Clock | None:
    def read(reader: TimeReader) -> tuple[float, object]:
        """The share of the values that `reader` can read, and a check sum of what it makes of them."""
        rows = f"SELECT DISTINCT {column.stored} AS text FROM {sample.table} WHERE NOT {values.is_empty('text')}"
        found = engine.rows(
            f"SELECT count({plausible('moment')}) / greatest(count(*), 1) AS share, sum(hash(text, moment)) AS total"
            f" FROM (SELECT text, {reader.sql('text')} AS moment FROM ({rows} ORDER BY md5(text) LIMIT 2000))"
        )[0]
        return found["share"], found["total"]

    (day_share, by_day), (month_share, by_month) = (
        read(TimeReader(ordered_dates=order)) for order in (DAY_FIRST, MONTH_FIRST)
    )
    if max(day_share, month_share) >= 0.9:
        return Clock(ambiguous=day_share == month_share and by_day != by_month)
    for format in _COMPACT.get(len(next(iter(column.commonest), "")), ()):
        if read(TimeReader(format))[0] >= 0.9:
            return Clock(format)
    return None
