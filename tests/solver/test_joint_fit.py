"""The joint fit finds planted effects, their sizes and their uncertainty, and finds nothing in noise."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression

from installcast.metrics import log_loss, sigmoid
from installcast.solver import Design, Estimate, Posterior, factors, fit, fit_joint, narrow
from installcast.solver.moderation import Rows

SIDES = {"request": ["user"], "ad": ["ad"]}


def make_design(lists=None, **fields):
    sizes = tuple(int(codes.max()) + 1 for codes in fields.values())
    return Design(tuple(fields), tuple(map(narrow, fields.values(), sizes)), sizes, lists or {})


def draw(margins):
    return (np.random.default_rng(7).random(len(margins)) < sigmoid(margins)).astype(float)


def planted(rank, rows=30_000):
    """Users' and ads' weights have penalties 4 and 1, `noise` has no effect, and the products have `rank` factors."""
    random = np.random.default_rng(1)
    user, ad, noise = (random.integers(size, size=rows) for size in (300, 100, 200))
    products = (random.normal(size=(300, rank))[user] * random.normal(0, 0.7, (100, rank))[ad]).sum(axis=1)
    truth = -1 + random.normal(0, 0.5, 300)[user] + random.normal(0, 1, 100)[ad] + products
    return make_design(user=user, ad=ad, noise=noise), draw(truth), truth


def error(fitted, design, truth):
    return np.sqrt(np.mean((fitted.log_odds(design) - truth) ** 2))


def test_without_factors_it_agrees_with_scikit_learn_at_the_penalties_it_learnt():
    design, labels, _ = planted(rank=0)
    fitted = fit_joint(design, labels)
    scaled = [np.eye(design.size(name)) / np.sqrt(fitted.weights[name].penalty) for name in design.names]
    matrix = csr_array(np.hstack([table[codes] for table, codes in zip(scaled, design.columns, strict=True)]))
    reference = LogisticRegression(C=1, tol=1e-8, max_iter=1000).fit(matrix, labels).decision_function(matrix)
    assert error(fitted, design, reference) < 0.02


def test_penalties_and_variances_match_the_planted_effects():
    design, labels, truth = planted(rank=0)
    fitted = fit_joint(design, labels)
    assert fitted.weights["user"].penalty == pytest.approx(4, rel=0.25)
    assert fitted.weights["ad"].penalty == pytest.approx(1, rel=0.3)
    assert fitted.weights["noise"].penalty > 100
    assert np.mean((fitted.margins(design) - truth) ** 2 / fitted.variances(design)) == pytest.approx(1, abs=0.25)


def test_planted_factors_are_recovered_and_spare_ones_dropped():
    design, labels, truth = planted(rank=2)
    fitted = fit_joint(design, labels, **SIDES)
    assert fitted.rank == 2
    assert error(fitted, design, truth) < 0.55 * error(fit_joint(design, labels), design, truth)


def test_factors_shrink_away_where_there_are_none():
    design, labels, _ = planted(rank=0)
    fitted = fit_joint(design, labels, **SIDES)
    assert (fitted.rank, fitted.request, fitted.ad) == (0, {}, {})
    assert error(fitted, design, fit_joint(design, labels).log_odds(design)) < 0.02


def test_a_new_ad_falls_back_on_its_campaign():
    random = np.random.default_rng(2)
    user, ad = random.integers(100, size=20_000), random.integers(400, size=20_000)
    truth = random.normal(size=100)[user] * random.normal(size=10)[ad % 10]
    design, known = make_design(user=user, ad=ad, campaign=ad % 10), ad < 300
    fitted = fit_joint(design.take(known), draw(truth)[known], request=["user"], ad=["ad", "campaign"])
    assert np.abs(fitted.ad["ad"].means[300:]).max() < 1e-9
    assert np.corrcoef(fitted.log_odds(design.take(~known)), truth[~known])[0, 1] > 0.9


def test_values_seen_once_do_not_make_it_overconfident_however_long_it_runs():
    design, labels, _ = planted(rank=0, rows=6000)
    design += make_design(**{f"id{copy}": np.arange(6000) for copy in range(5)})
    seen, new = slice(0, 3000), slice(3000, None)
    plain = fit_joint(design.select(["user", "ad"]).take(seen), labels[seen])
    fitted = fit_joint(design.take(seen), labels[seen], sweeps=300)
    losses = [log_loss(labels[new], sigmoid(each.log_odds(design.take(new)))) for each in (fitted, plain)]
    assert losses[0] < losses[1] + 0.002


def test_a_list_of_one_value_is_a_plain_field():
    design, labels, _ = planted(rank=2)
    listed = design.select(["user", "noise"]) + make_design({"ad": csr_array(np.eye(100)[design.column("ad")])})
    expected = fit_joint(design, labels, **SIDES).log_odds(design)
    assert error(fit_joint(listed, labels, **SIDES), listed, expected) < 1e-3


def test_long_lists_work_as_weights_and_in_factors():
    random = np.random.default_rng(3)
    apps = csr_array((random.random((20_000, 60)) < 1 / 3) / np.sqrt(20))
    ad = random.integers(20, size=20_000)
    truth = apps @ random.normal(size=60) + (apps @ random.normal(size=60)) * random.normal(size=20)[ad]
    design = make_design({"apps": apps}, ad=ad)
    fitted = fit_joint(design, draw(truth), request=["apps"], ad=["ad"])
    assert error(fitted, design, truth) < 0.25 * truth.std()


def test_an_offset_makes_up_for_sampled_negatives():
    design, labels, truth = planted(rank=0)
    kept = (labels == 1) | (np.arange(len(labels)) % 4 == 0)
    fitted = fit_joint(design.take(kept), labels[kept], offsets=np.full(kept.sum(), np.log(4)))
    assert sigmoid(fitted.log_odds(design)).mean() == pytest.approx(sigmoid(truth).mean(), rel=0.04)


def test_an_offset_that_is_the_truth_leaves_nothing_to_learn():
    design, labels, truth = planted(rank=2)
    assert error(fit_joint(design, labels, offsets=truth, **SIDES), design, 0) < 0.06


def test_row_weights_count_by_their_ratios_and_zero_leaves_a_row_out():
    design, labels, _ = planted(rank=2)
    kept = np.arange(len(labels)) % 3 > 0
    expected = fit_joint(design.take(kept), labels[kept], **SIDES).log_odds(design)
    assert error(fit_joint(design, labels, row_weights=0.01 * kept, **SIDES), design, expected) < 0.01


def test_labels_above_one_keep_their_mean():
    design, _, truth = planted(rank=2)
    labels = 2 * draw(truth - 3)
    fitted = fit_joint(design, labels, **SIDES)
    assert sigmoid(fitted.log_odds(design)).mean() == pytest.approx(labels.mean(), rel=0.1)


def test_a_warm_start_goes_on_where_the_fit_stopped():
    design, labels, _ = planted(rank=2)
    fitted = fit_joint(design, labels, **SIDES)
    expected = fitted.log_odds(design)
    assert error(fit_joint(design, labels, start=fitted, sweeps=1, **SIDES), design, expected) < 0.01
    assert error(fit_joint(design, labels, sweeps=1, **SIDES), design, expected) > 0.5
    np.testing.assert_array_equal(fitted.log_odds(design), expected)


def test_a_warm_start_may_lack_fields_and_factors_or_have_other_codes():
    design, labels, truth = planted(rank=2)
    earlier = fit_joint(design.select(["user"]), labels)
    recoded = replace(design, columns=(299 - design.columns[0], *design.columns[1:]))
    start = replace(earlier, weights={"user": earlier.weights["user"].take(np.arange(300)[::-1])})
    cold = error(fit_joint(design, labels, **SIDES), design, truth)
    assert error(fit_joint(recoded, labels, start=start, **SIDES), recoded, truth) < 1.02 * cold


def test_the_same_arguments_give_the_same_bits():
    design, labels, _ = planted(rank=2)
    first, second = (fit_joint(design, labels, **SIDES) for _ in range(2))
    np.testing.assert_array_equal(first.log_odds(design), second.log_odds(design))
    np.testing.assert_array_equal(first.variances(design), second.variances(design))


@pytest.mark.parametrize("labels", [np.zeros(50), np.ones(50), np.zeros(0)])
def test_one_class_gives_the_plain_fits_constant(labels):
    design = make_design(user=np.arange(50), ad=np.arange(50) % 5).take(slice(len(labels)))
    expected = fit(design, labels, l2=1).margins(design)
    np.testing.assert_allclose(fit_joint(design, labels, **SIDES).log_odds(design), expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": np.array([0, 1, 0])}, "4 rows but there are 3 labels"),
        ({"ad": ["creative"]}, "creative"),
        ({"sweeps": 0}, "at least one sweep"),
        ({"design": Design(("user",), (np.arange(4),), (3,))}, "codes outside"),
        ({"design": make_design({"apps": csr_array(np.full((4, 2), np.inf))})}, "not finite"),
        ({"start": Posterior(0, {"user": Estimate(np.zeros(2), np.ones(2), np.ones(()))}, {}, {})}, "warm start"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        fit_joint(**{"design": make_design(user=np.arange(4)), "labels": np.array([0, 1, 0, 1])} | changes)


def test_the_plain_fit_refuses_lists():
    with pytest.raises(ValueError, match="list fields"):
        fit(make_design({"apps": csr_array(np.eye(2))}), np.array([0, 1]), l2=1)


@pytest.mark.parametrize(("margin", "variance"), [(-9, 1), (-4, 0.5), (-1, 1), (2, 0.3)])
def test_moderation_is_close_to_the_mean_probability_under_a_normal_margin(margin, variance):
    weight = 1e-6  # so light that the row has no pull on its margin
    rows = Rows(np.array([[margin], [0], [weight]], np.float32))
    rows.moderate(np.array([variance], np.float32))
    gradient, curvature = (values[0] / weight for values in rows.derivatives())
    odds = gradient**2 / curvature  # (slope * p) ** 2 / (slope ** 2 * p * (1 - p))
    points, masses = np.polynomial.hermite_e.hermegauss(40)
    expected = np.average(sigmoid(margin + np.sqrt(variance) * points), weights=masses)
    assert odds / (1 + odds) == pytest.approx(expected, rel=0.02)


def test_a_factors_gradient_matches_finite_differences_of_the_expected_loss():
    random = np.random.default_rng(4)
    groups, other_groups = random.integers(5, size=(2, 200), dtype=np.uint32)
    own, other = random.normal(size=5), random.normal(size=5)
    labels, other_variance = draw(np.zeros(200)), 0.01
    points, masses = np.polynomial.hermite_e.hermegauss(20)

    def expected_loss(means):
        margins = means[groups, None] * (other[other_groups, None] + np.sqrt(other_variance) * points)
        return np.average(np.logaddexp(0, margins) - labels[:, None] * margins, axis=1, weights=masses).sum()

    probabilities = sigmoid(own[groups] * other[other_groups])
    curvatures = probabilities * (1 - probabilities)
    # The mean gradient under the other side's variance, which moderation supplies in a fit.
    gradients = probabilities - labels + curvatures * (0.5 - probabilities) * own[groups] ** 2 * other_variance
    moments, others = (np.float32([means, np.full(5, other_variance)]).T.copy() for means in (own, other))
    sums = np.zeros((5, 2))
    factors.sum_by_group(sums, groups, moments, other_groups, others, np.float32(gradients), np.float32(curvatures))
    numerical = [(expected_loss(own + step) - expected_loss(own - step)) / 2e-5 for step in 1e-5 * np.eye(5)]
    np.testing.assert_allclose(sums[:, 0], numerical, atol=2e-3)
