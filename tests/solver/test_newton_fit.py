"""The fit reaches the optimum that an independent solver and the optimality conditions give."""

import multiprocessing
import threading

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from installcast.metrics import log_loss, sigmoid
from installcast.solver import Design, Fit, fit, kernels, narrow

TIGHT = 1e-11


def make_design(**fields):
    sizes = tuple(int(codes.max()) + 1 for codes in fields.values())
    return Design(tuple(fields), tuple(map(narrow, fields.values(), sizes)), sizes)


def ad_problem(rows=3000, creatives=400):
    """Nested fields whose finest has a pruned code, a flat field and a cross."""
    random = np.random.default_rng(1)
    creative, hour = random.integers(creatives, size=rows), random.integers(6, size=rows)
    design = make_design(
        creative=creative * (random.random(rows) > 0.03),
        campaign=creative % 40,
        advertiser=creative % 8,
        hour=hour,
        cross=creative % 8 * 6 + hour,
    )
    truth = Fit(-1.0, tuple(random.normal(0, 0.5, size) for size in design.sizes), 0, True)
    return design, (random.random(rows) < sigmoid(truth.margins(design))).astype(float)


def one_hot(design):
    blocks = [sparse.eye_array(size).tocsr()[codes] for codes, size in zip(design.columns, design.sizes, strict=True)]
    return sparse.hstack(blocks).tocsr()


def objective(model, design, labels, l2, l1=0.0):
    margins, weights = model.margins(design), np.concatenate(model.weights)
    return (np.logaddexp(0, margins) - labels * margins).sum() + l2 / 2 * weights @ weights + l1 * abs(weights).sum()


def optimality_gap(model, design, labels, l2, l1=0.0, offsets=0.0, row_weights=1.0):
    """The largest entry of the smallest subgradient, in float64."""
    residuals = row_weights * (sigmoid(model.margins(design) + offsets) - labels)
    ridge, lasso = (np.repeat(np.broadcast_to(penalty, len(design.sizes)), design.sizes) for penalty in (l2, l1))
    weights = np.concatenate(model.weights)
    gradient = one_hot(design).T @ residuals + ridge * weights
    gaps = np.where(weights == 0, abs(gradient) - lasso, abs(gradient + lasso * np.sign(weights)))
    return max(gaps.max(), abs(residuals.sum()))


@pytest.mark.parametrize("l2", [0.3, 10.0])
def test_l2_weights_match_scikit_learn(l2):
    design, labels = ad_problem()
    reference = LogisticRegression(C=1 / l2, solver="newton-cholesky", tol=1e-10).fit(one_hot(design), labels)
    model = fit(design, labels, l2=l2, tolerance=TIGHT)
    assert model.converged
    np.testing.assert_allclose(np.concatenate(model.weights), reference.coef_[0], atol=2e-3)
    assert model.intercept == pytest.approx(reference.intercept_[0], abs=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("l2", "l1"), [(0.0, 2.0), (1.0, 1.0)])
def test_l1_reaches_scikit_learns_objective_with_exact_zeros(l2, l1):
    design, labels = ad_problem()
    reference = LogisticRegression(
        C=1 / (l1 + l2), l1_ratio=l1 / (l1 + l2), solver="saga", tol=1e-6, max_iter=5000, random_state=0
    ).fit(one_hot(design), labels)
    theirs = Fit(reference.intercept_[0], tuple(np.split(reference.coef_[0], np.cumsum(design.sizes)[:-1])), 0, True)
    model = fit(design, labels, l2=l2, l1=l1, tolerance=TIGHT)
    assert objective(model, design, labels, l2, l1) == pytest.approx(objective(theirs, design, labels, l2, l1), 1e-6)
    assert np.mean((model.weights[0] == 0) == (theirs.weights[0] == 0)) > 0.99
    assert np.mean(model.weights[0] == 0) > 0.4


def test_offsets_row_weights_labels_above_one_and_penalties_by_field_are_all_optimal():
    design, labels = ad_problem()
    random = np.random.default_rng(2)
    arrived = random.uniform(0.3, 1, design.rows)
    labels = labels * (random.random(design.rows) < arrived) / arrived
    options = {"l2": [5, 1, 0.5, 0, 3], "l1": [0, 0, 0, 0, 1], "offsets": random.normal(size=design.rows)}
    model = fit(design, labels, row_weights=arrived, tolerance=TIGHT, **options)
    assert labels.max() > 2
    assert optimality_gap(model, design, labels, row_weights=arrived, **options) < 0.01


def test_row_weights_equal_repeated_rows():
    design, labels = ad_problem()
    counts = np.arange(design.rows) % 3
    repeated = np.repeat(np.arange(design.rows), counts)
    weighted = fit(design, labels, l2=2.0, row_weights=counts, tolerance=TIGHT)
    plain = fit(design.take(repeated), labels[repeated], l2=2.0, tolerance=TIGHT)
    np.testing.assert_allclose(weighted.margins(design), plain.margins(design), atol=1e-3)


@pytest.mark.parametrize(("l2", "l1"), [(0.01, 0.0), (0.0, 0.5)])
def test_the_objective_never_rises_even_from_a_far_start(l2, l1):
    design, labels = ad_problem()
    random = np.random.default_rng(3)
    start = Fit(9.0, tuple(random.normal(0, 6, size) for size in design.sizes), 0, False)
    path = [fit(design, labels, l2=l2, l1=l1, start=start, max_sweeps=sweeps) for sweeps in range(40)]
    values = np.array([objective(model, design, labels, l2, l1) for model in path])
    assert (np.diff(values) <= 1e-6 * values[1:]).all()
    far, cold = (fit(design, labels, l2=l2, l1=l1, start=begin) for begin in (start, None))
    assert objective(far, design, labels, l2, l1) == pytest.approx(objective(cold, design, labels, l2, l1), rel=1e-4)


def test_nested_fields_need_few_sweeps():
    design, labels = ad_problem(rows=20_000)
    nested = design.select(["creative", "campaign", "advertiser"])
    model, optimum = fit(nested, labels, l2=1.0), fit(nested, labels, l2=1.0, tolerance=TIGHT)
    assert model.sweeps <= 12
    np.testing.assert_allclose(model.weights[2], optimum.weights[2], atol=0.01)


def test_a_warm_start_at_the_optimum_stops_at_once_and_is_left_unchanged():
    design, labels = ad_problem()
    start = fit(design, labels, l2=3.0, tolerance=TIGHT)
    before = np.concatenate(start.weights)
    assert fit(design, labels, l2=3.0, start=start).sweeps == 1
    assert optimality_gap(fit(design, labels, l2=1.0, start=start, tolerance=TIGHT), design, labels, 1.0) < 0.01
    np.testing.assert_array_equal(np.concatenate(start.weights), before)


def test_constant_fields_and_codes_without_rows_get_no_weight():
    labels = (np.arange(1000) % 10 < 2 + np.arange(1000) // 500).astype(float)
    design = Design(("constant", "sparse"), (np.zeros(1000, np.uint8), np.arange(1000) // 500 * 69_999), (1, 70_001))
    model = fit(design, labels, l2=1e-3, tolerance=TIGHT)
    assert model.weights[0] == pytest.approx([0], abs=1e-6)
    assert np.abs(model.weights[1][1:69_999]).max() < 1e-5
    assert sigmoid(model.margins(design))[[0, -1]] == pytest.approx([0.2, 0.3], abs=1e-4)


@pytest.mark.parametrize("l2", [0.0, 0.1])
def test_a_perfectly_separating_field_stays_finite(l2):
    labels = np.arange(1000) % 2
    design = make_design(leak=labels)
    model = fit(design, labels, l2=l2, tolerance=1e-9)
    assert model.converged
    assert np.isfinite(model.weights[0]).all()
    assert optimality_gap(model, design, labels, l2) < 1e-3


@pytest.mark.parametrize(("label", "rate"), [(0, 0.5 / 100), (1, 99.5 / 100), (2, 99.5 / 100)])
def test_one_class_gives_a_smoothed_constant(label, rate):
    design = make_design(hour=np.arange(99) % 4)
    assert sigmoid(fit(design, np.full(99, label), l2=1.0).margins(design)) == pytest.approx(np.full(99, rate))


def test_no_fields_fit_the_intercept_and_no_rows_fit_nothing():
    labels = np.array([1, 0, 0, 0])
    model = fit(Design((), (), ()), labels, l2=1.0, offsets=np.full(4, 2.0))
    assert model.intercept == pytest.approx(np.log(1 / 3) - 2, abs=1e-4)
    empty = fit(make_design(hour=labels).take(slice(0)), labels[:0], l2=1.0)
    assert (empty.intercept, empty.weights[0].tolist()) == (0, [0, 0])


def test_running_out_of_sweeps_warns(caplog):
    model = fit(*ad_problem(), l2=1.0, max_sweeps=2)
    assert (model.sweeps, model.converged) == (2, False)
    assert "did not converge in 2 sweeps" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"design": Design(("hour",), (np.array([0, 2]),), (2,))}, "outside 0 to 1"),
        ({"design": Design(("hour",), (np.array([0, -1]),), (2,))}, "outside 0 to 1"),
        ({"labels": np.array([0, 1, 1])}, "2 rows but there are 3"),
        ({"labels": np.array([0, np.nan])}, "finite"),
        ({"row_weights": np.array([1, -1])}, "negative"),
        ({"offsets": np.zeros(1)}, "one value for each label"),
        ({"l2": -1.0}, "penalties"),
        ({"start": Fit(0.0, (np.zeros(3),), 0, True)}, "warm start"),
    ],
)
def test_wrong_arguments_are_refused_before_any_kernel_runs(change, message):
    with pytest.raises(ValueError, match=message):
        fit(**{"design": make_design(hour=np.arange(2)), "labels": np.arange(2), "l2": 1.0, **change})


def test_any_number_of_threads_gives_the_same_bits(monkeypatch):
    design, labels = ad_problem(rows=410_003, creatives=70_000)
    results = []
    for threads in (1, 2, 5):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        model = fit(design, labels, l2=10.0, tolerance=TIGHT)
        results.append(np.concatenate([[model.intercept], *model.weights]).tobytes())
    assert len(set(results)) == 1
    assert optimality_gap(model, design, labels, 10.0) < 0.5


def test_a_fit_leaves_no_thread_behind_and_works_after_a_fork():
    design, labels = ad_problem(rows=110_000)
    before = set(threading.enumerate())
    model = fit(design, labels, l2=10.0)
    assert set(threading.enumerate()) <= before
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(fit, (design, labels), {"l2": 10.0}).get(120).intercept == model.intercept


def test_row_derivatives_match_the_exact_ones():
    margins = np.linspace(-30, 30, 10_001, dtype=np.float32)
    gradients, curvatures = np.empty_like(margins), np.empty_like(margins)
    kernels.row_derivatives(margins, np.zeros_like(margins), np.ones_like(margins), gradients, curvatures)
    np.testing.assert_allclose(gradients, sigmoid(margins), rtol=3e-6)
    np.testing.assert_allclose(curvatures, sigmoid(margins) * sigmoid(-margins), rtol=3e-6)


def test_the_default_tolerance_is_close_to_the_optimum_on_a_real_log(real_logs):
    log = pd.read_csv(real_logs / "avazu_impressions.csv.gz", dtype=str)
    labels, held_out = log.pop("click").astype(float).to_numpy(), np.arange(len(log)) % 4 == 0
    design = make_design(**{name: pd.factorize(log[name])[0] for name in log.columns.drop("id")})
    models = [fit(design.take(~held_out), labels[~held_out], l2=10.0, tolerance=limit) for limit in (None, TIGHT)]
    default, optimum = (log_loss(labels[held_out], sigmoid(model.margins(design))[held_out]) for model in models)
    assert default == pytest.approx(optimum, rel=1e-4)


def test_designs_are_cut_and_joined_by_name():
    design = make_design(hour=np.array([0, 1, 2]), site=np.array([300, 0, 7]))
    joined = (design.select(["site"]) + design.select(["hour"])).take(np.array([True, False, True]))
    assert (joined.names, joined.sizes, joined.column("site").tolist()) == (("site", "hour"), (301, 3), [300, 7])
    with pytest.raises(ValueError, match="equally long"):
        design + joined


@pytest.mark.parametrize(("size", "dtype"), [(256, "uint8"), (257, "uint16"), (65_536, "uint16"), (65_537, "int32")])
def test_narrow_keeps_the_largest_code(size, dtype):
    codes = narrow(np.array([size - 1]), size)
    assert (codes.dtype, codes[0]) == (dtype, size - 1)
