import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from installcast.model import CrossEncoder, Field, ListEncoder, TableTerm, Vocabulary
from installcast.schema.errors import InputError
from installcast.schema.lists import list_values

UUID = "6d92078a-8246-4ba4-ae5b-76104861e7dc"


@pytest.mark.parametrize(
    "cell",
    [
        f"a|7|{UUID}",
        f" 7.0 ||{UUID.upper()}|a|a|NULL|",
        ["a", 7, UUID],
        (7.0, None, " a", "", UUID, float("nan")),
        f'["a",7,null,"{UUID}"]',
    ],
)
def test_every_spelling_of_a_list_has_the_same_values(cell):
    assert sorted(list_values(cell, "|")) == [UUID, "7", "a"]


def test_an_item_of_a_real_list_is_never_split_and_other_brackets_are_text():
    assert list_values(["a|b"], "|") == list_values('["a|b"]', "|") == ["a|b"]
    assert sorted(list_values("[a]|[b]", "|")) == ["[a]", "[b]"]
    with pytest.raises(InputError, match="a list can hold only text"):
        list_values([{"id": 1}])


@pytest.mark.parametrize("cell", ["['a, b', \"it's\", 'c']", r"['a, b', 'it\'s', c]", "['a, b' \"it's\" 'c']"])
def test_a_list_that_was_printed_into_a_csv_file_is_read_where_the_separator_is_a_comma(cell):
    assert sorted(list_values(cell, ",")) == ["a, b", "c", "it's"]


def test_multipliers_are_one_over_the_root_of_the_length_and_unknown_values_share_code_0():
    encoder = ListEncoder.learn(pa.array(["a|b", "a|b|rare", "a", None, "|"]), 2, "|", 10)
    assert encoder.vocabulary.values == ("a", "", "b")
    encoded = encoder.encode(pa.array(["b|a|x|y", "a", None])).toarray()
    np.testing.assert_allclose(encoded, [[1, 0.5, 0, 0.5], [0, 1, 0, 0], [0, 0, 1, 0]])
    assert encoder.unknown_values(pa.array(["x|a|x", "x|y", None])) == ({"x": 2, "y": 1}, 2)
    assert encoder.encode(pa.array([], pa.string())).shape == (0, 4)


@settings(max_examples=50, deadline=None)
@given(st.lists(st.lists(st.sampled_from([*"abcdef", " a", "", "7", "7.0", 7, None, True, 'é|"'])), min_size=1))
def test_a_column_is_encoded_as_its_cells_are_even_past_the_limit(cells):
    column = pa.array(map(json.dumps, cells), pa.string())
    encoder = ListEncoder.learn(column, 2, "|", 3)
    for cell, row in zip(cells, encoder.encode(column).toarray(), strict=True):
        codes = encoder.encode_one(cell[::-1])
        assert len(codes) <= 3
        np.testing.assert_allclose(row, np.bincount(codes, minlength=encoder.size) / len(codes) ** 0.5)


@pytest.mark.parametrize("fields", [("list", "os"), ("os", "list"), ("os", "list", "hour")])
def test_a_cross_adds_up_the_weights_of_each_value_of_its_list(fields):
    cells, systems = pa.array(["a|b", "b", "a|b|c|d"]), pa.array(["ios", "android", "ios"])
    codes = {
        "list": ListEncoder.learn(cells, 1, "|", 10).encode(cells),
        "os": Vocabulary.learn(systems, 1).encode(systems),
        "hour": np.ones(3, np.uint8),
    }
    cross = CrossEncoder.learn(*map(codes.get, fields), min_count=2)  # keeps b and a, each with ios
    margins = TableTerm(fields, 1, np.array([100.0, 1, 10]), cross).margins(codes)
    np.testing.assert_allclose(margins, [11 / 2**0.5, 100, 211 / 2])


def test_a_plain_field_is_stored_without_the_settings_of_a_list():
    assert set(Field(name="a", column="c_a", side="user").model_dump()) == {
        "name",
        "column",
        "side",
        "numeric",
        "clusters",
    }
