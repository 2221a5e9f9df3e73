import numpy as np
import pytest

from installcast.experiments.sequential import Estimate, boundary, ratio_estimate, sequential_lift


def test_a_hundred_readings_stay_within_the_error_rate_where_a_fixed_interval_does_not():
    readings = np.arange(1, 101)
    scores = np.abs(np.random.default_rng(0).normal(size=(4000, 100)).cumsum(axis=1)) / np.sqrt(readings)
    limits = np.array([boundary(0.1**2 / reading, 0.05) for reading in readings])
    assert 0.015 < (scores > limits).any(axis=1).mean() < 0.05
    assert (scores > 1.96).any(axis=1).mean() > 0.3


def test_a_ratios_variance_is_that_of_repeated_samples():
    random = np.random.default_rng(0)
    trials = random.integers(1, 50, size=(2000, 200))
    successes = random.binomial(trials, random.beta(1, 4, trials.shape))
    estimates = [ratio_estimate(*sample) for sample in zip(successes, trials, strict=True)]
    spread = np.var([estimate.value for estimate in estimates])
    assert np.mean([estimate.variance for estimate in estimates]) == pytest.approx(spread, rel=0.1)


@pytest.mark.parametrize("after", [1.0, 1.5, 1.6, 2.0, 2.4, 2.5, 3.0])
def test_the_direction_is_clear_just_when_the_bounds_leave_out_zero(after):
    lift = sequential_lift("cpm", Estimate(2, 0.01), Estimate(after, 0.01), 0.05, bounded=True)
    assert lift.low < after / 2 - 1 == lift.lift < lift.high
    assert lift.direction == ("up" if lift.low > 0 else "down" if lift.high < 0 else "unclear")


def test_a_rise_from_nothing_has_a_direction_but_no_size():
    lift = sequential_lift("happy_spend", Estimate(0, 0), Estimate(1, 0.01), 0.05, bounded=True)
    assert (lift.lift, lift.low, lift.direction) == (None, None, "up")
