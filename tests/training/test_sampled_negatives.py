"""Scores stay calibrated when only a share of the negatives is trained on."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from installcast.config.modelling import Training
from installcast.datasets import Examples, examples_step, load_examples
from installcast.datasets.split import assign_folds
from installcast.metrics import sigmoid
from installcast.training import candidate_step, refit_model, train_model
from tests.attribution.logs import IMPRESSIONS, at, event, load, march, with_roles
from tests.training.test_two_step import inputs

SIZES = {"vertical": 2, "ad": 300, "site": 1000, "app": 3000}
INPUTS, CROSSES = inputs(*SIZES), [("ad", "vertical")]


def examples_from(rows, labels, weights):
    users = np.arange(len(labels))
    days, mature = np.zeros(len(users), "datetime64[D]"), np.ones(len(users), bool)
    return Examples(rows, labels, weights, users, assign_folds(users, 0), days, mature)


def draw(count, seed):
    effects, random = np.random.default_rng(0), np.random.default_rng(seed)
    codes = {name: random.integers(size, size=count) for name, size in SIZES.items()}
    truth = sigmoid(-2.2 + sum(effects.normal(0, 0.5, size)[codes[name]] for name, size in SIZES.items()))
    rows = pa.table({name: column.astype(str) for name, column in codes.items()} | {"row_key": np.arange(count)})
    return examples_from(rows, random.binomial(1, truth).astype(float), np.ones(count))


def sample(examples, rate):
    negative = examples.labels == 0
    kept = examples.take(~negative | (np.cumsum(negative) % round(1 / rate) == 0))
    return replace(kept, weights=np.where(kept.labels > 0, 1, 1 / rate), negative_rates=np.full(len(kept), rate))


def first_vertical(examples):
    return examples.take(examples.rows["vertical"].to_numpy() == "0")


def mean_scores(examples, later, method):
    """Of the global model, its refit, and a vertical's correction to that."""
    given = (INPUTS, CROSSES, Training(method=method))
    trained = train_model(examples, *given)
    refitted = refit_model(examples, *given, trained.penalties, start=trained.model)
    own = first_vertical(examples)
    corrected = refit_model(own, *given, train_model(own, *given, trained.model).penalties, prior=refitted)
    scored = ((trained.model, later), (refitted, later), (corrected, first_vertical(later)))
    return [model.predict(each.rows).mean() for model, each in scored]


@pytest.mark.parametrize("method", ["joint", "two_step"])
def test_mean_scores_with_a_twentieth_of_the_negatives_are_within_2_percent(method):
    examples, later = draw(100_000, seed=1), draw(50_000, seed=2)
    sampled, whole = (mean_scores(each, later, method) for each in (sample(examples, 0.05), examples))
    assert sampled == pytest.approx(whole, rel=0.02)


@pytest.mark.parametrize("rate", [1, 0.3, 0.02])
@pytest.mark.parametrize("completeness", [1, 0.4])
def test_the_mean_gradient_is_zero_at_the_true_rate_with_late_labels_too(rate, completeness):
    truth, weights = 0.2, np.array([completeness, completeness / rate])
    examples = examples_from(pa.table({"ad": ["a", "a"]}), np.array([1 / completeness, 0]), weights)
    targets = replace(examples, negative_rates=np.full(2, rate)).targets()
    chances = np.array([truth * completeness, (1 - truth * completeness) * rate])
    gradients = targets.weights * (sigmoid(np.log(truth / (1 - truth)) + targets.offsets) - targets.labels)
    assert chances @ gradients == pytest.approx(0, abs=1e-12)


def test_only_verticals_that_were_sampled_have_rates_and_say_so(make_project):
    apps = ["large"] * 2000 + [""] * 1000 + ["small"] * 400
    rows = [event(str(n), at(1), user=f"u{n}", app=app, hit=int(n % 4 == 0)) for n, app in enumerate(apps)]
    logs = {"impressions": with_roles(IMPRESSIONS, clicked="hit", vertical="app")}
    project = load(make_project, logs, {"impressions": rows}, training={"max_negatives": 500, "min_examples": 100})
    stored = {"ctr": project.lake.ensure(examples_step(project, "ctr", march(1)))}

    for vertical, count, sampled in (("global", 3400, True), ("large", 2000, True), ("small", 400, False)):
        examples = load_examples(project.lake, stored["ctr"], vertical)
        assert (examples.weights.sum(), examples.sampled) == (pytest.approx(count), sampled)
        assert ("sampling" in candidate_step(project, vertical, march(1), stored, {}, None).settings) == sampled
