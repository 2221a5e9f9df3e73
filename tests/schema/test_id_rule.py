import duckdb
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from installcast.schema.ids import canonical_id, canonical_id_sql, first_user, first_user_sql, placeholder_ids

IDFA = "6D92078A-8246-4BA4-AE5B-76104861E7DC"
ZERO = "00000000-0000-0000-0000-000000000000"
spellings = st.one_of(
    st.none(),
    st.sampled_from(["", "\\N", "NULL", "null", "NA", ZERO, "9", "9.0", IDFA + "\n", "7.0\n", "1" * 34 + ".0"]),
    st.text("0179.-e N", max_size=6),
    st.uuids().map(str).flatmap(lambda text: st.sampled_from([text, text.upper(), text.upper().replace("-", "_")])),
    st.text(st.characters(codec="utf-8"), max_size=40),
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((mark, None) for mark in ("", "\\N", "NULL", "null")),
        (IDFA, IDFA.lower()),
        *(("7.0", "7"), ("7.000", "7"), ("-7.0", "-7"), ("0.0", "0")),
        *((same, same) for same in ("007", "007.0", "7.10", "7.", "1.0.0", "NA", "None", "ABCDEF", "1e3")),
    ],
)
def test_the_canonical_spelling(text, expected):
    assert canonical_id(text) == expected


def test_the_first_filled_column_names_the_user():
    assert first_user([ZERO, "\\N", "9.0", IDFA, "x"], placeholder_ids(["9"])) == IDFA.lower()


@settings(deadline=None, max_examples=50)
@given(st.lists(st.tuples(spellings, spellings), min_size=1, max_size=30))
def test_sql_and_python_agree(rows):
    placeholders = placeholder_ids(["9.0"])
    cells = pa.table([pa.array(column, pa.string()) for column in zip(*rows, strict=True)], ["a", "b"])
    select = f"{canonical_id_sql('a')}, {first_user_sql('ab', placeholders)}"
    found = duckdb.from_arrow(cells).select(select).fetchall()
    assert found == [(canonical_id(row[0]), first_user(row, placeholders)) for row in rows]
