"""The ranker reads text in Python and ingest in SQL. Any difference would set serving apart from training."""

import re
from datetime import UTC, datetime, timedelta
from random import Random
from zoneinfo import ZoneInfo

import duckdb
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from installcast.ingest import values
from installcast.ingest.times import TimeReader, plausible
from installcast.schema import times
from installcast.schema.values import SPACES, number_text, read_label

DATES = (*times.DAY_FIRST, *times.MONTH_FIRST, *times.PLAIN_DATES)
OFFSETS = ("Z", " Z", " UTC", "GMT", "+02", "-0330", " +05:45", " UTC+01:00", " CET")
AWKWARD_TIMES = [
    *("2024/03/15 10:00:00", "2024-03-15 9:05:00", "1710496800123456", "2024031510", "45366.5", "", "soon", "NaN"),
    *("2024-11-03 01:30:00", "2024-03-10 02:30:00", "2024-03-15 24:00", "2024-03-15T24:00:00Z", "2024-03-15 24:00:01"),
    *("2024-03-15 23:59:60", "2024/03/15 10:00:60", "2024-02-30", "2024/03/15\t10:00"),
    *("1999-12-31 23:30:00", "2100-01-01T00:30:00+01:00", "0001-01-01", "9999-12-31 23:59:59", "9" * 19),
    *("2024-03-15T10:00:00.123456789", "2024/03/15 0:00 am", "15 Sept 2024", "2024-03-15 9:05:00Z"),
]


def in_sql(expression, texts):
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        connection.register("cells", pa.table({"text": pa.array(texts, pa.string())}))
        return [row[0] for row in connection.execute(f"SELECT {expression} FROM cells").fetchall()]


def spelt_time(random):
    moment = datetime(1995, 1, 1, tzinfo=UTC) + timedelta(days=random.uniform(0, 110 * 365))
    text = random.choice(
        [
            moment.strftime(random.choice(times.date_formats(DATES, times.YEAR_FIRST)) + random.choice(times.CLOCKS)),
            moment.strftime("%Y-%m-%d" + random.choice("T ") + random.choice(times.CLOCKS[:3])[1:])
            + random.choice(("", "", *OFFSETS)),
            f"{moment.timestamp() * 1000 ** random.randrange(4):.{random.choice((0, 0, 3))}f}",
            f"{moment.timestamp() / 86_400 + 25_569:.{random.randrange(7)}f}",
            moment.strftime("%Y%m%d%H"),
        ]
    )
    return random.choice([text, text, re.sub(r"\b0(?=\d[:/])", "", text), text.upper()])


@pytest.mark.parametrize(
    "reader",
    [
        TimeReader(),
        TimeReader(zone="America/New_York", ordered_dates=times.MONTH_FIRST),
        TimeReader(zone="Asia/Kolkata", ordered_dates=times.DAY_FIRST),
        TimeReader("%s", "Asia/Tokyo"),
        TimeReader("%Y%m%d%H", "Europe/Paris"),
        TimeReader("%Y-%m-%dT%H:%M:%S%z", "Europe/Paris"),
    ],
)
def test_times(reader):
    random = Random(0)  # one batch, since DuckDB takes longer to plan the query than to run it
    texts = [*AWKWARD_TIMES, *(spelt_time(random) for _ in range(1000))]
    expected = in_sql(f"(SELECT {plausible('read')} FROM (SELECT {reader.sql('text')} AS read))", texts)
    parsed = (times.parse_time(text, ZoneInfo(reader.zone), reader.format, reader.ordered_dates) for text in texts)
    found = [moment and moment.replace(tzinfo=None) for moment in parsed]
    assert [each for each in zip(texts, found, expected, strict=True) if each[1] != each[2]] == []
    assert any(found)


@pytest.mark.parametrize("decimal", ".,")
@settings(derandomize=True, database=None, deadline=None, max_examples=10)
@given(st.lists(st.from_regex(r"[-+]?[0-9.,]{0,9}([eE_][-+]?[0-9]{0,3})?", fullmatch=True), min_size=30))
@example(["1,234.5", "1.234,5", "1,234", "1.234", "12,34.5", "inf", "nan", "1e999", "\N{ARABIC-INDIC DIGIT ONE}", "x"])
def test_numbers(decimal, texts):
    assert [number_text(text, decimal) for text in texts] == in_sql(values.number("text", decimal), texts)


def test_labels():
    spellings = {
        True: ["1", "1.0", "1,00", "1.000000", "1E+00", "1.0e0", "TRUE", "t", "Yes"],
        False: ["0", "0,0", "0E-10", "0.000e+00", "False", "N"],
        None: ["2", "-1", "10", "1e1", "1.01", "0.5", "1\n", "yes please", "not", ""],
    }
    for label, texts in spellings.items():
        assert list(map(read_label, texts)) == in_sql(values.label("text"), texts) == [label] * len(texts)


def test_spaces():
    texts = [f"{chr(code)}a{chr(code)}" for code in range(1, 0x10000) if not 0xD800 <= code < 0xE000]
    assert [text.strip(SPACES) for text in texts] == in_sql("trim(text)", texts)
