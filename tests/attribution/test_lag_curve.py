import numpy as np
import pytest

from installcast.attribution import estimate_lag

DAY = 86_400


def test_the_curve_is_right_although_young_clicks_show_only_short_lags():
    random = np.random.default_rng(0)
    ages, lags = random.uniform(0, 8 * DAY, 60_000), random.uniform(0, 6 * DAY, 60_000)
    seen = lags <= ages
    curve = estimate_lag(lags[seen], ages[seen])
    days = np.array([0.5, 1, 2, 3, 4, 5])
    assert curve.reported_by(days * DAY) == pytest.approx(days / 6, abs=0.015)
    assert np.mean(lags[seen] <= 3 * DAY) > 0.6  # what counting alone would say, where the truth is 0.5
    assert curve.reported_by(np.array([-1, 7 * DAY, np.inf])).tolist() == [0, 1, 1]
    assert list(curve.shares) == sorted(curve.shares)


def test_complete_labels_give_the_plain_distribution():
    lags = np.repeat([0, 100, 10 * DAY], [50, 30, 20])
    curve = estimate_lag(lags, np.full(100, np.inf))
    assert curve.reported_by(np.array([0, 50, 1000, DAY, 20 * DAY])) == pytest.approx([0.5, 0.5, 0.8, 0.8, 1])


@pytest.mark.parametrize("count", [0, 500])
def test_no_outcomes_or_instant_ones_need_no_correction(count):
    curve = estimate_lag(np.zeros(count), np.linspace(0, DAY, count))
    assert curve.reported_by(np.array([0, DAY])).tolist() == [1, 1]


def test_one_straggler_on_the_oldest_click_does_not_scale_every_label():
    lags, ages = np.append(np.full(1000, 60), 9 * DAY), np.append(np.full(1000, DAY), 12 * DAY)
    assert estimate_lag(lags, ages).reported_by(np.array([DAY])).tolist() == [1]
