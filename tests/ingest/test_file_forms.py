import bz2
import gzip
import json
import zlib
from decimal import Decimal

import pyarrow as pa
import pytest

from installcast.ingest.formats import decoding
from installcast.schema.errors import InputError
from tests.ingest.ingesting import CLEAN, CLEAN_EVENTS, HEADER, ROWS, events, ingest, log, parquet, row, settings

COLUMNS = ("event_id", "event_time", "user_id", "c_ad", "c_price")
CELLS = [line.split(",") for line in (HEADER, *ROWS)]
RECORDS = [dict(zip(CELLS[0], cells, strict=True)) for cells in CELLS[1:]]
JSON_LINES = "".join(json.dumps({key: cell for key, cell in each.items() if cell}) + "\n" for each in RECORDS)
PARQUET = parquet(**{name: [each[name] or None for each in RECORDS] for name in CELLS[0]})


def joined(rows, separator=","):
    return "".join(separator.join(cells) + "\n" for cells in rows)


def labelled(yes, no):
    return CLEAN.replace(",1\n", f",{yes}\n").replace(",0\n", f",{no}\n")


FORMS = {
    "clean": ("log.csv", CLEAN, {}),
    "byte-order mark": ("log.csv", "\ufeff" + CLEAN, {}),
    "CRLF": ("log.csv", CLEAN.replace("\n", "\r\n"), {}),
    "mixed line ends": ("log.csv", CLEAN.replace("\n", "\r\n", 2), {}),
    "no last line end": ("log.csv", CLEAN.rstrip(), {}),
    "semicolons and decimal commas": ("log.csv", joined(CELLS, ";").replace(".", ","), {"decimal": ","}),
    "tabs": ("log.tsv", joined(CELLS, "\t"), {}),
    "pipes": ("log.txt", joined(CELLS, "|"), {}),
    "quotes": ("log.csv", joined([[f'"{cell}"' for cell in cells] for cells in CELLS]), {}),
    "padded cells": ("log.csv", joined(CELLS, " , "), {}),
    "header in capitals with spaces": ("log.csv", CLEAN.replace(HEADER, "ID, Time ,USER,Ad,Price,Clicked"), {}),
    "blank rows": ("log.csv", "\n" + CLEAN.replace("\nb", "\n\n,,,,,\nb") + "\n\n", {}),
    "title": ("log.csv", "Impressions report\n\n" + CLEAN, {}),
    "title padded by a spreadsheet": ("log.csv", "Impressions report,,,,,\n,,,,,\n" + CLEAN, {}),
    "title as wide as the table": ("log.csv", "a,b,c,d,e,f\n" + CLEAN, {"skip_rows": 1}),
    "extra column": ("log.csv", joined([[*cells, "note"] for cells in CELLS]), {}),
    "unnamed index": ("log.csv", joined([[str(number or ""), *cells] for number, cells in enumerate(CELLS)]), {}),
    "reordered columns": ("log.csv", joined([cells[::-1] for cells in CELLS]), {}),
    "true and false": ("log.csv", labelled("TRUE", "false"), {}),
    "labels as NumPy saves them": ("log.csv", labelled(f"{1:.18e}", f"{0:.18e}"), {}),
    "labels as SQL decimals": ("log.csv", labelled("1.0000000000", "0E-10"), {}),
    "1.0 and 0.0": ("log.csv", labelled("1.0", "0.0"), {}),
    "no header": ("log.csv", joined(CELLS[1:]), {"header": CELLS[0]}),
    "Windows-1252": ("log.csv", CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "UTF-16": ("log.csv", CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "gzip": ("log.csv.gz", gzip.compress(CLEAN.encode()), {}),
    "JSON Lines": ("log.jsonl", JSON_LINES, {}),
    "JSON Lines with a byte-order mark": ("log.jsonl", "\ufeff" + JSON_LINES, {}),
    "gzipped JSON Lines": ("log.jsonl.gz", gzip.compress(JSON_LINES.encode()), {}),
    "Parquet": ("log.parquet", PARQUET, {}),
    "gzipped Parquet": ("log.parquet.gz", gzip.compress(PARQUET), {}),
    "Parquet with no suffix": ("20260305_101500_00042_abcde_1", PARQUET, {}),
    "Parquet named for its codec": ("log.parquet.gzip", PARQUET, {}),
    "gzip with no suffix": ("log-1", gzip.compress(CLEAN.encode()), {}),
    "gzip in two members": ("log.gz", gzip.compress(CLEAN[:50].encode()) + gzip.compress(CLEAN[50:].encode()), {}),
    "zstd": ("log.csv.zst", pa.compress(CLEAN.encode(), "zstd", asbytes=True), {}),
    "bzip2": ("log.csv.bz2", bz2.compress(CLEAN.encode()), {}),
    "Hive's text": ("000000_0.deflate", zlib.compress(joined(CELLS[1:], "\x01").encode()), {"header": CELLS[0]}),
    "spaces": ("log.txt", joined([[*cells, ";".join(cells[0] * 4)] for cells in CELLS], " ").replace("02 ", "02T"), {}),
    "JSON Lines with CR": ("log.jsonl", JSON_LINES.replace("\n", "\r"), {}),
    "JSON Lines with no suffix": ("log-1", JSON_LINES, {}),
    "JSON objects on one line": ("log-1", gzip.compress(JSON_LINES.replace("\n", "").encode()), {}),
    "a folder named like a pattern": ("it's [old]/log.csv", CLEAN, {}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(make_project, form):
    name, content, options = FORMS[form]
    project = make_project(settings(name, **options), {name: content})
    assert events(project, *COLUMNS) == CLEAN_EVENTS
    assert events(project, "parent_id", stream="clicks") == ["a"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (joined(CELLS, ";").replace(".", ","), "price '1,5' has a comma; .* set logs.impressions.decimal"),
        ("a,b,c,d,e,f\n" + CLEAN, "skip_rows"),
        (joined(CELLS[1:]), "its first row holds data, not names; .* `header`"),
        (CLEAN.encode("utf-16"), "not UTF-8 text; set `encoding`"),
        (CLEAN.encode("cp1252"), "line 4: .*not UTF-8; set `encoding`"),
        (CLEAN.replace("price", "AD"), "two columns are named 'AD'"),
        (CLEAN.replace("u2", '"u2'), "line 3: a quote is left open"),
        (labelled("won", "lost"), "no row can be used; line 2: clicked 'won' is not a label"),
        ("", "the file is empty"),
        (HEADER + "\n", "a header but no rows"),
        (b"PK\x03\x04\x14\x00\x06\x00", "it is a zip archive or a workbook"),
        (b"ORC\x11\x00\x00", "it is ORC; export it as Parquet"),
        (log(row(ad="x" * 2_000_000)), "longer than the limit of 1,000,000 bytes"),
        ("x" * 2_000_000, "line 1 is longer than the limit of 1,000,000 bytes"),
        (joined([[f"c{number}" for number in range(1001)]] * 2), "1,001 columns, and the limit is 1,000"),
    ],
    ids=range(15),
)
def test_a_file_that_cannot_be_read_surely_gets_a_message_with_the_cause(make_project, content, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        ingest(make_project(settings(), {"log.csv": content}))
    assert "log.csv" in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_more_decimal_commas_than_semicolons_do_not_pass_for_the_separator(make_project):
    given = settings(columns={"clicked": "clicked"}, decimal=",")
    project = make_project(given, {"log.csv": "ad;price;clicked\n" + "1,5;2,5;1,0\n" * 50})
    assert events(project, "c_ad", "c_price") == [("1,5", "2.5")] * 50


@pytest.mark.parametrize(("decimal", "price"), [(".", "1,234.5"), (",", "1.234,5")])
def test_thousands_are_read_where_a_decimal_mark_follows(make_project, decimal, price):
    project = make_project(settings(decimal=decimal), {"log.csv": log(row(price=f'"{price}"'), row("b", price="n/a"))})
    assert events(project, "event_id", "c_price") == [("a", "1234.5"), ("b", None)]


def test_quoted_cells_keep_separators_quotes_and_line_breaks(make_project):
    project = make_project(settings(), {"log.csv": log(row("a", ad='"a, ""b""\nc"'), row("b", ad="back\\slash"))})
    assert events(project, "c_ad") == ['a, "b"\nc', "back\\slash"]


@pytest.mark.parametrize(
    ("cell", "value"),
    [(r'"Play \"Kings\", now"', 'Play "Kings", now'), (r'"5\" screen"', '5" screen'), ('"C:\\"', "C:\\")],
)
def test_the_escape_of_a_quote_is_found_however_late_it_first_comes(make_project, cell, value):
    rows = [*(row(number) for number in range(3000)), row("z", ad=cell), row("bad", time="soon"), row("zz")]
    project = make_project(settings(), {"log.csv": log(*rows)})
    assert events(project, "event_id", "c_ad")[-2:] == [("z", value), ("zz", "007")]
    assert "line 3003: time 'soon'" in ingest(project)["impressions"]["2026-03-02"].facts["first_bad_row"]


def test_spark_writes_an_empty_text_as_two_quotes_beside_escaped_ones(make_project):
    content = log(row("a", ad='""'), row("b", ad=r'"\"x\" \\ y"'), row("c", ad="nul\0"))
    assert events(make_project(settings(), {"log.csv": content}), "c_ad") == [None, '"x" \\ y', "nul\0"]


def test_a_large_file_is_sampled_for_its_header_and_read_to_its_end(make_project, monkeypatch):
    monkeypatch.setattr(decoding, "SAMPLE_BYTES", 2000)
    lines = [json.dumps({**RECORDS[0], "id": number, "ad": None}).replace(', "ad": null', "") for number in range(2000)]
    content = "\n".join([*lines, json.dumps(RECORDS[1])])
    for text in (content, content.replace("\n", "")):
        project = make_project(settings("log"), {"log": gzip.compress(text.encode())})
        assert events(project, "c_ad") == [None] * 2000 + ["NA"]


def test_line_ends_may_change_far_down(make_project):
    content = log(*(row(number, ad="x" * 1000) for number in range(2500))) + row("z") + "\r\n" + row("zz") + "\r\n"
    assert len(events(make_project(settings(), {"log.csv": content}), "event_id")) == 2502


def test_parquet_bytes_are_text_and_whole_decimals_are_whole_numbers(make_project):
    content = parquet(
        id=[b"\xff\x00"],
        time=[b"2026-03-02 08:00:00"],
        user=["L'Aquila/München".encode()],
        **{
            name: pa.array([Decimal(number)], pa.decimal128(38, 9))
            for name, number in (("ad", 12345678901234567890), ("price", 10), ("clicked", 1))
        },
    )
    project = make_project(settings("log.parquet"), {"log.parquet": content})
    assert events(project, "user_id", "c_ad", "c_price") == [("L'Aquila/München", "12345678901234567890", "10")]
    assert events(project, "parent_id", stream="clicks") == ["ff00"]


def test_names_and_values_stay_text(make_project):
    names = ['x"); DROP TABLE staged; --', "it's", "../../up", "select", "a.b", "a b", "a-b", "価格"]
    value = "'); COPY staged TO 'stolen.csv'; --"
    header = ",".join('"' + name.replace('"', '""') + '"' for name in names)
    given = settings(placeholder_users=[value]) | {"features": {"other": names}}
    project = make_project(given, {"log.csv": f"{HEADER},{header}\n{row()}{f',{value}' * len(names)}\n"})
    columns = ingest(project)["impressions"]["2026-03-02"].facts["columns"]
    assert set(names) < set(columns.values())
    assert events(project, *(column for column in columns if columns[column] in names)) == [(value,) * len(names)]
