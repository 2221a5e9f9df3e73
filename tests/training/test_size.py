from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from installcast.datasets import Examples, ModelInputs
from installcast.model import Field, Model
from installcast.training.size import with_size

INPUTS = ModelInputs((Field(name="app", column="app", side="demand"),), ())
APPS, MEANS = pa.table({"app": ["small", "large"]}), np.array([5, 20])


def payers(revenue, shares=1.0):
    count = len(revenue)
    rows, ones, days = APPS.take(np.arange(count) % 2), np.ones(count), np.zeros(count, "datetime64[D]")
    plain = Examples(rows, ones, ones, np.arange(count), np.zeros(count, np.uint8), days, ones > 0)
    return replace(plain, revenue=revenue * shares, revenue_shares=ones * shares)


def sizes(examples):
    size = with_size(Model((), (), {}, (0, 0), ()), examples, INPUTS, None).size
    return size.scale * size.predict(APPS)


def drawn(count, spread=1.3):
    return np.resize(MEANS, count) * np.random.default_rng(0).lognormal(-(spread**2) / 2, spread, count)


def test_sizes_keep_the_mean_of_a_heavy_tail_and_tell_apps_apart():
    small, large = sizes(payers(revenue := drawn(20_000)))
    assert (small + large) / 2 == pytest.approx(revenue.mean(), rel=0.02)
    assert large / small == pytest.approx(4, rel=0.2)


def test_a_few_huge_payers_move_the_sizes_little():
    revenue = drawn(2000)
    usual = sizes(payers(revenue))
    revenue[[0, 2]] = 1e7
    np.testing.assert_allclose(sizes(payers(revenue)), usual, rtol=0.2)


def test_revenue_that_is_still_to_come_is_allowed_for():
    revenue = drawn(20_000)
    np.testing.assert_allclose(
        sizes(payers(revenue, np.resize([0.4, 0.4, 1, 1], 20_000))), sizes(payers(revenue)), rtol=0.06
    )


def test_one_price_for_all_is_that_price():
    np.testing.assert_allclose(sizes(payers(np.full(500, 4.99))), 4.99, rtol=1e-3)
