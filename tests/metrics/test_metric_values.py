"""Metrics have the right values, and intervals cover the truth when a user's rows are dependent."""

import math

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as reference

from installcast.metrics import (
    Interval,
    Metrics,
    auc,
    auc_interval,
    bias,
    calibration,
    log_loss,
    ratio_interval,
    sigmoid,
)


@pytest.fixture
def scored():
    random = np.random.default_rng(0)
    probabilities = random.uniform(0.05, 0.6, 4000).round(2)
    return (random.random(4000) < probabilities).astype(float), probabilities, random.uniform(0.5, 2, 4000)


def test_log_loss_matches_scikit_learn(scored):
    labels, probabilities, weights = scored
    assert log_loss(*scored) == pytest.approx(reference.log_loss(labels, probabilities, sample_weight=weights))


def test_late_labels_weigh_in_as_the_correction_means():
    labels, probabilities, weights = np.array([2.0, 0.0]), np.array([0.5, 0.25]), np.array([0.5, 1.0])
    assert log_loss(labels, probabilities, weights) == pytest.approx((0.5 * math.log(2) - math.log(0.75)) / 1.5)
    assert bias(labels, probabilities, weights) == 0.5
    assert auc(labels, probabilities, weights) == 1


def test_extreme_scores_stay_finite():
    probabilities = sigmoid(np.array([-1e4, 0, 1e4]))
    assert probabilities.tolist() == [0, 0.5, 1]
    assert 20 < log_loss(np.array([1, 1, 0]), probabilities) < 30


def test_undefined_metrics_are_nan():
    none, scores = np.zeros(3), np.array([0.1, 0.2, 0.3])
    assert np.isnan([auc(none, scores), bias(none, scores), log_loss(none[:0], scores[:0])]).all()
    assert np.isnan([auc(np.array([1, 0, 0]), scores, np.arange(3)), auc_interval(none, scores, none).estimate]).all()
    assert calibration(none[:0], scores[:0]) == []


def test_calibration_bins_by_weight_and_keeps_ties_together():
    table = calibration(np.array([1, 0, 1, 0]), np.array([0.9, 0.1, 0.3, 0.5]), np.array([3, 1, 1, 1]), bins=2)
    assert [each.model_dump() for each in table] == [
        pytest.approx({"predicted": 0.3, "observed": 1 / 3, "weight": 3}),
        pytest.approx({"predicted": 0.9, "observed": 1, "weight": 3}),
    ]
    (tied,) = calibration(np.array([1, 0]), np.full(2, 0.25))
    assert (tied.predicted, tied.observed, tied.weight) == (0.25, 0.5, 2)


def test_stored_metrics_are_plain_json_with_null_for_what_the_rows_do_not_define():
    labels, scores, weights = np.array([1, 0]), np.array([0.5, 0.25]), np.array([1, 3])
    assert Metrics.of(labels, scores, weights).model_dump() == pytest.approx(
        {"rows": 2, "positives": 1, "log_loss": 0.389048, "constant_log_loss": 0.562335, "auc": 1, "bias": 1.25},
        abs=1e-6,
    )
    assert Metrics.of(labels[1:], scores[1:], weights[1:]).auc is None
    empty = Metrics.of(labels[:0], scores[:0], weights[:0])
    assert empty.model_dump(exclude_none=True) == {"rows": 0, "positives": 0}
    assert Metrics.model_validate_json(empty.model_dump_json()) == empty


def test_the_auc_interval_is_centred_on_the_weighted_auc_with_ties(scored):
    labels, probabilities, weights = scored
    assert auc_interval(labels, probabilities, np.arange(4000), weights).estimate == pytest.approx(auc(*scored))


def test_repeating_a_users_rows_adds_no_certainty(scored):
    columns = (scored[0], scored[1], np.arange(4000))
    for interval in (auc_interval, ratio_interval):
        repeated = interval(*(np.tile(column, 5) for column in columns))
        assert vars(repeated) == pytest.approx(vars(interval(*columns)))


@pytest.mark.parametrize("groups", [500, 50_000])
def test_the_ratio_interval_has_the_binomial_width(groups):
    interval = ratio_interval(np.arange(groups) % 4 == 0, np.ones(groups), np.arange(groups))
    assert interval.estimate == 0.25
    assert interval.high - interval.low == pytest.approx(2 * 1.96 * math.sqrt(0.25 * 0.75 / groups), rel=0.1)


def test_intervals_cover_the_truth_when_users_differ():
    random, users = np.random.default_rng(1), np.repeat(np.arange(200), 8)
    true_auc, covered = stats.norm.cdf(1 / 2), []
    for _ in range(300):
        labels = (random.random(len(users)) < random.beta(0.3, 0.7, 200)[users]).astype(float)
        scores = labels + random.normal(size=200)[users] + random.normal(size=len(users))
        rate, area = ratio_interval(labels, np.ones(len(users)), users), auc_interval(labels, scores, users)
        covered.append((rate.low <= 0.3 <= rate.high, area.low <= true_auc <= area.high))
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.035)


def test_thin_evidence_gives_wide_intervals():
    labels, scores, users = np.array([0, 0, 1, 1]), np.arange(4) / 4, np.arange(4)
    assert ratio_interval(scores, np.ones(4), np.zeros(4)) == Interval(0.375, -math.inf, math.inf)
    assert ratio_interval(scores, users == 3, users).high == math.inf
    assert auc_interval(labels, scores, labels) == Interval(1, 0, 1)
    assert auc_interval(labels, scores, users).low == pytest.approx(math.sqrt(0.025))
