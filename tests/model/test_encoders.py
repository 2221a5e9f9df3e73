from collections import Counter
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from installcast.model import Bins, CrossEncoder, Vocabulary, encoding
from installcast.model.id_spellings import canonical_ids
from installcast.schema.ids import canonical_id

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
texts = st.lists(st.sampled_from([None, "", "7", "007", "NA", "a", "A", "é", "a ", "\0"]) | st.text(max_size=3))
numbers = st.lists(st.none() | st.integers(-3, 3).map(float) | st.floats())


@pytest.fixture(autouse=True, scope="module")
def in_bulk():
    """Columns as short as these would be encoded one by one."""
    with mock.patch.object(encoding, "_FEW_VALUES", 0):
        yield


def layouts(values):
    """The ways in which one column of text can reach an encoder."""
    plain, middle = pa.array(values, pa.string()), len(values) // 2
    halves = [plain[:middle], plain[middle:]]
    return [
        plain,
        plain.cast(pa.large_string()),
        plain.dictionary_encode(),
        pa.chunked_array(halves),
        pa.chunked_array([half.dictionary_encode() for half in halves]),
    ]


@seeded
@given(texts, texts, st.integers(1, 3))
def test_a_vocabulary_codes_frequent_values_alike_in_bulk_and_one_by_one(training, later, min_count):
    counts = Counter(value or "" for value in training)
    kept = sorted((value for value in counts if counts[value] >= min_count), key=lambda value: (-counts[value], value))
    values = training + later
    expected = [kept.index(value or "") + 1 if (value or "") in kept else 0 for value in values]
    for learnt_from, column in zip(layouts(training), layouts(values), strict=True):
        vocabulary = Vocabulary.learn(learnt_from, min_count)
        assert vocabulary.size == len(kept) + 1
        assert vocabulary.encode(column).tolist() == [vocabulary.encode_one(value) for value in values] == expected


UUID = "6d92078a-8246-4ba4-ae5b-76104861e7dc"
ids = st.sampled_from(
    [None, "", "NULL", "\\N", "7", "7.0", "7.00", "70", "007", "07.0", "7.", "-0.0", "7.0\n", "a.0", "X" * 36]
) | st.sampled_from([UUID, UUID.upper(), UUID.title()])


@seeded
@given(st.lists(ids | st.text("-.07", max_size=5) | st.uuids().map(lambda each: str(each).upper())))
def test_the_id_rule_is_the_same_over_arrays(values):
    assert canonical_ids(pa.array(values, pa.string())).to_pylist() == [canonical_id(value) or "" for value in values]


@seeded
@given(st.lists(ids), st.lists(ids), st.integers(1, 3))
def test_spellings_of_one_id_are_counted_together_and_share_a_code(training, later, min_count):
    counts = Counter(map(canonical_id, training))
    vocabulary = Vocabulary.learn(pa.array(training, pa.string()), min_count)
    assert set(vocabulary.values) == {value or "" for value in training if counts[canonical_id(value)] >= min_count}
    code_of = {canonical_id(value): code for value, code in zip(vocabulary.values, vocabulary.codes, strict=True)}
    assert list(code_of.values()) == list(range(1, vocabulary.size))
    assert [counts[each] for each in code_of] == sorted((counts[each] for each in code_of), reverse=True)
    values = training + later
    expected = [code_of.get(canonical_id(value), 0) for value in values]
    assert vocabulary.encode(pa.array(values, pa.string())).tolist() == expected
    assert list(map(vocabulary.encode_one, values)) == expected


def test_a_stored_vocabulary_keeps_the_code_of_each_spelling_that_it_knows():
    stored = Vocabulary(("7.0", "7", "8.00", "8.0", UUID.upper()), np.arange(1, 6, dtype=np.int32))
    values = ["7.0", "7", "7.00", "8.00", "8", UUID, "9", "PARIS", "9", None]
    column = pa.array(values)
    assert stored.encode(column).tolist() == list(map(stored.encode_one, values)) == [1, 2, 2, 3, 4, 5, 0, 0, 0, 0]
    assert list(stored.unknown_values(column).items()) == [("9", 2), ("PARIS", 1)]
    assert stored.unknown_values(column[:0]) == {}


def test_values_that_only_filtered_rows_had_are_unknown():
    column = pa.array(["train", "train", "test", "test"]).dictionary_encode()
    assert Vocabulary.learn(column[:2], min_count=1).encode(column).tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("count", [255, 256, 65_535, 65_536])
def test_codes_do_not_wrap_where_their_type_widens(count):
    column = pa.array([f"{number:06d}" for number in range(count)])
    assert Vocabulary.learn(column, 1).encode(column).tolist() == list(range(1, count + 1))


@seeded
@given(numbers, numbers, st.integers(2, 20))
def test_bins_are_ordered_and_alike_for_numbers_their_text_and_one_by_one(training, later, bins):
    encoder, values = Bins.learn(pa.array(training, pa.float64()), bins), training + later
    assert encoder == Bins.learn(pa.array(training[::-1], pa.float64()), bins)
    assert list(encoder.edges) == sorted(set(encoder.edges))
    expected = [
        0 if value is None or np.isnan(value) else 1 + sum(e <= value for e in encoder.edges) for value in values
    ]
    spelt = [None if value is None else repr(value) for value in values]
    for column in (pa.array(values, pa.float64()), *layouts(spelt)):
        assert encoder.encode(column).tolist() == expected
    assert [encoder.encode_one(value) for value in values] == [encoder.encode_one(text) for text in spelt] == expected
    assert max(expected, default=0) < encoder.size


def test_bins_hold_equal_shares_and_a_common_value_has_its_own():
    assert Bins.learn(pa.array(range(100)), 4).edges == (25.5, 50.5, 75.5)
    encoder = Bins.learn(pa.array([-1] * 5 + [0] * 80 + list(range(1, 16))), 4)
    assert [encoder.encode_one(value) for value in (-1, 0, 1, "n/a", "", None)] == [1, 2, 3, 0, 0, 0]


rows_of_three = st.lists(st.tuples(*[st.integers(0, 2)] * 3))


@seeded
@given(rows_of_three, rows_of_three, st.integers(2, 3), st.integers(1, 3), st.sampled_from([1, 60, 1_000_000]))
def test_a_cross_codes_frequent_combinations_of_narrow_or_wide_fields(training, later, fields, min_count, scale):
    def columns(rows):
        return (np.array(rows, np.int32).reshape(-1, fields) * scale).astype(np.uint8 if scale < 64 else np.int32).T

    training, later = ([row[:fields] for row in rows] for rows in (training, later))
    kept = sorted(row for row, count in Counter(training).items() if count >= min_count)
    cross = CrossEncoder.learn(*columns(training), min_count=min_count)
    expected = [kept.index(row) + 1 if row in kept else 0 for row in training + later]
    assert cross.encode(*columns(training + later)).tolist() == expected
    assert np.array(cross.field_codes()).tolist() == columns(kept).tolist()
