import numpy as np
import pyarrow as pa
import pytest

from installcast.features import cluster_vocabulary


@pytest.fixture
def rows():
    """200 cities in 4 regions; a city's rows have its region's sites nine times in ten."""
    random = np.random.default_rng(0)
    cities = random.integers(200, size=20_000)
    regions = np.where(random.random(len(cities)) < 0.9, cities % 4, random.integers(4, size=len(cities)))
    sites, noise = regions * 10 + random.integers(10, size=len(cities)), random.integers(5, size=len(cities))
    return [pa.array(column).cast(pa.string()) for column in (cities, sites, noise)]


def test_values_that_keep_the_same_company_share_a_code(rows):
    vocabulary = cluster_vocabulary(rows[0], rows[1:], clusters=4, min_count=2)
    codes = [{vocabulary.encode_one(str(city)) for city in range(region, 200, 4)} for region in range(4)]
    assert sorted(map(list, codes)) == [[1], [2], [3], [4]]
    assert vocabulary.codes[0] == 1


def test_the_order_of_rows_makes_no_difference(rows):
    first = cluster_vocabulary(rows[0], rows[1:], clusters=9, min_count=2)
    second = cluster_vocabulary(rows[0][::-1], [column[::-1] for column in rows[1:]], clusters=9, min_count=2)
    assert (first.values, first.codes.tolist()) == (second.values, second.codes.tolist())


def test_without_companions_values_group_by_frequency_and_rare_ones_are_unknown():
    column = pa.array(["a"] * 100 + ["b"] * 90 + ["c", "d"] * 2 + ["rare"])
    vocabulary = cluster_vocabulary(column, [], clusters=2, min_count=2)
    assert [vocabulary.encode_one(value) for value in ("a", "b", "c", "d", "rare", "new")] == [1, 1, 2, 2, 0, 0]


def test_values_that_cannot_be_told_apart_make_one_cluster():
    column = pa.array(list("abcdef"))
    assert cluster_vocabulary(column, [pa.nulls(6, pa.string())], clusters=3, min_count=1).codes.tolist() == [1] * 6


def test_few_values_keep_a_code_each():
    assert cluster_vocabulary(pa.array(list("aab")), [], clusters=5, min_count=1).codes.tolist() == [1, 2]


def test_spellings_of_one_id_are_in_one_cluster():
    ids = [number for number in range(8) for _ in range(5 + number)]
    column = pa.array([f"{number}.0" if row % 2 else str(number) for row, number in enumerate(ids)])
    vocabulary = cluster_vocabulary(column, [pa.array([str(number % 2) for number in ids])], 2, 5)
    assert vocabulary.size == 3
    assert len(set(zip(ids, vocabulary.encode(column).tolist(), strict=True))) == 8
