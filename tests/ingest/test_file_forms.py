import gzip
import json

import pytest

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
        (b"PK\x03\x04\x14\x00\x06\x00", "not UTF-8 text"),
        (log(row(ad="x" * 2_000_000)), "longer than the limit of 1,000,000 bytes"),
        ("x" * 2_000_000, "line 1 is longer than the limit of 1,000,000 bytes"),
        (joined([[f"c{number}" for number in range(1001)]] * 2), "1,001 columns, and the limit is 1,000"),
    ],
    ids=range(14),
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


def test_names_and_values_stay_text(make_project):
    names = ['x"); DROP TABLE staged; --', "it's", "../../up", "select", "a.b", "a b", "a-b", "価格"]
    value = "'); COPY staged TO 'stolen.csv'; --"
    header = ",".join('"' + name.replace('"', '""') + '"' for name in names)
    given = settings(placeholder_users=[value]) | {"features": {"other": names}}
    project = make_project(given, {"log.csv": f"{HEADER},{header}\n{row()}{f',{value}' * len(names)}\n"})
    columns = ingest(project)["impressions"]["2026-03-02"].facts["columns"]
    assert set(names) < set(columns.values())
    assert events(project, *(column for column in columns if columns[column] in names)) == [(value,) * len(names)]
