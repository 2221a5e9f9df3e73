from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

from installcast.config.modelling import Training
from installcast.datasets import GATE, TRAIN, Examples, ModelInputs
from installcast.datasets.split import assign_folds
from installcast.metrics import sigmoid
from installcast.model import Field, load_bundle
from installcast.schema.split import Split
from installcast.training import evaluate, refit_model, train_model
from installcast.training.evaluation import evaluate_parts
from tests.model.test_bundle import store

ROWS = 24_000
CROSS = [("ad", "site")]


def inputs(*names, noisy=()):
    return ModelInputs(tuple(Field(name=name, column=name, side="other") for name in names), (), noisy=frozenset(noisy))


PLAIN, WITH_NOISE = inputs("ad", "site"), inputs("ad", "site", "noise")


@pytest.fixture(scope="module")
def examples():
    """The ad matters, and so does its pairing with the site; the site alone and `noise` do not."""
    random, users = np.random.default_rng(0), np.arange(ROWS)
    ad, site, noise = (random.integers(count, size=ROWS) for count in (6, 4, 3000))
    truth = sigmoid(-1.5 + 0.4 * ad + np.where((ad + site) % 2, 0.8, -0.8))
    columns = {"ad": ad, "site": site, "noise": noise}
    return Examples(
        rows=pa.table({name: pa.array(values.astype(str)) for name, values in columns.items()} | {"truth": truth}),
        labels=(random.random(ROWS) < truth).astype(float),
        weights=np.ones(ROWS),
        users=users,
        fold=assign_folds(users, 0),
        days=np.zeros(ROWS, "datetime64[D]"),
        mature=np.ones(ROWS, bool),
    )


def weights_of(model):
    return {term.name: term.weights for term in model.terms}


def chosen(trained):
    (trial,) = (trial for trial in trained.trials if trial.chosen)
    return trial


def test_step_2_learns_the_cross_and_leaves_step_1_as_it_was(examples):
    alone, both = (train_model(examples, PLAIN, crosses, Training(method="two_step")).model for crosses in ([], CROSS))
    assert [(term.name, term.step) for term in both.terms] == [("ad", 1), ("site", 1), ("ad x site", 2)]
    assert both.margins(examples.rows, steps=1) == pytest.approx(alone.margins(examples.rows), abs=1e-9)
    truth = examples.rows["truth"].to_numpy()
    assert (
        np.abs(both.predict(examples.rows) - truth).mean()
        < 0.02
        < 0.1
        < np.abs(alone.predict(examples.rows) - truth).mean()
    )


def test_a_noisy_field_waits_for_step_2_and_a_cross_counts_once(examples):
    crosses = [("ad", "site"), ("site", "ad"), ("ad", "ad")]
    model = train_model(examples, inputs("ad", "site", "noise", noisy=["noise"]), crosses, Training(l2=[30])).model
    assert [(term.name, term.step) for term in model.terms] == [("ad", 1), ("site", 1), ("noise", 2), ("ad x site", 2)]


def test_examples_with_no_gate_rows_have_undefined_test_metrics(examples):
    model = train_model(examples, PLAIN, CROSS, Training(l2=[1])).model
    evaluation = evaluate_parts(model, examples.train)
    assert (evaluation.test.rows, evaluation.test.log_loss, evaluation.calibration) == (0, None, [])
    assert evaluation.train.log_loss < evaluation.train.constant_log_loss


def test_a_cross_of_three_fields_trains_refits_and_is_stored(examples, tmp_path):
    """The parity of three fields, which no pair of them shows."""
    codes = np.random.default_rng(2).integers(4, size=(3, ROWS))
    truth, rows = np.where(codes.sum(axis=0) % 2, 0.7, 0.2), pa.table(list(codes.astype(str)), names=["a", "b", "c"])
    parity = replace(examples, rows=rows, labels=np.random.default_rng(3).binomial(1, truth).astype(float))
    given = (parity, inputs("a", "b", "c"), [("c", "a", "b"), ("a", "b", "a")], Training(method="two_step"))
    trained = train_model(*given)
    refitted = refit_model(*given, trained.penalties, start=trained.model)
    loaded = load_bundle(*store(refitted, tmp_path)).models["ctr"]
    assert [term.name for term in loaded.terms] == ["a", "b", "c", "a x b x c", "a x b"]
    assert loaded.margins(rows).tolist() == refitted.margins(rows).tolist()
    assert max(np.abs(model.predict(rows) - truth).mean() for model in (trained.model, loaded)) < 0.03
    assert loaded.terms[3].codes({"a": np.array([1, 0]), "b": np.array([1, 1]), "c": np.array([1, 1])}).tolist() == [
        1,
        0,
    ]


def test_vanilla_is_one_joint_fit_and_agrees_with_scikit_learn(examples):
    model = train_model(examples, PLAIN, CROSS, Training(method="vanilla", l2=[20])).model
    ad, site = (np.array(examples.rows[name].to_pylist()) for name in ("ad", "site"))
    matrix, training = OneHotEncoder().fit_transform(np.c_[ad, site, np.char.add(ad, site)]), examples.part == TRAIN
    reference = LogisticRegression(C=1 / 20, tol=1e-8, max_iter=1000).fit(matrix[training], examples.labels[training])
    assert {term.step for term in model.terms} == {1}
    assert model.predict(examples.rows) == pytest.approx(reference.predict_proba(matrix)[:, 1], abs=1e-3)


def test_the_gate_users_have_no_influence_until_the_refit(examples):
    flipped = replace(examples, labels=np.where(examples.part == GATE, 1 - examples.labels, examples.labels))
    first, second = (train_model(each, PLAIN, CROSS, Training(method="two_step")) for each in (examples, flipped))
    assert first.trials == second.trials
    assert first.model.margins(examples.rows).tolist() == second.model.margins(examples.rows).tolist()
    refitted = refit_model(flipped, PLAIN, CROSS, Training(method="two_step"), second.penalties, start=second.model)
    assert evaluate(refitted, flipped).bias == pytest.approx(1, abs=1e-3)
    assert evaluate(second.model, flipped).bias < 0.98


def test_a_warm_refit_ends_where_a_cold_one_does(examples):
    trained = train_model(examples, WITH_NOISE, CROSS, Training(l2=[10]))
    cold, warm = (
        refit_model(examples, WITH_NOISE, CROSS, Training(method="two_step"), trained.penalties, start)
        for start in (None, trained.model)
    )
    assert warm.predict(examples.rows) == pytest.approx(cold.predict(examples.rows), abs=1e-3)


def test_values_that_are_rare_among_training_rows_are_pruned(examples):
    model = train_model(examples, WITH_NOISE, [], Training(min_count=9, l2=[10])).model
    values, counts = np.unique(examples.train.rows["noise"].to_pylist(), return_counts=True)
    assert set(model.encoders["noise"].values) == set(values[counts >= 9])


def test_tuning_quiets_a_field_of_noise(examples):
    trained = train_model(examples, WITH_NOISE, [], Training(method="two_step"))
    ad, _, noise = trained.penalties[0].l2
    assert chosen(trained).per_field and noise > 5 * ad
    assert np.abs(weights_of(trained.model)["noise"]).max() < 0.1


def test_l1_sets_the_weights_of_noise_to_zero(examples):
    weights = weights_of(train_model(examples, WITH_NOISE, [], Training(l1=[4], l2=[0.1])).model)
    assert np.mean(weights["noise"] == 0) > 0.98
    assert np.ptp(weights["ad"]) == pytest.approx(1.75, abs=0.25)


def test_the_overfit_limit_overrules_a_better_log_loss(examples):
    free, limited, unmet = (
        chosen(train_model(examples, WITH_NOISE, [], Training(l2=[10, 3000], max_overfit=limit)))
        for limit in (1, 0.02, 1e-6)
    )
    assert [round(trial.l2) for trial in (free, limited, unmet)] == [10, 3000, 3000]
    assert free.overfit > 0.02 > limited.overfit and free.log_loss < limited.log_loss


def test_tuning_by_auc_can_choose_another_penalty(examples):
    by_loss, by_auc = (
        chosen(train_model(examples, WITH_NOISE, [], Training(l2=[2, 10_000], max_overfit=1, tune_by=measure)))
        for measure in ("log_loss", "auc")
    )
    assert by_auc.auc > by_loss.auc and by_auc.log_loss > by_loss.log_loss


def test_shuffled_labels_give_an_auc_near_a_half(examples):
    shuffled = replace(examples, labels=np.random.default_rng(1).permutation(examples.labels))
    model = train_model(shuffled, WITH_NOISE, [*CROSS, ("ad", "noise")], Training(method="two_step")).model
    metrics = evaluate(model, shuffled.gate)
    assert metrics.auc == pytest.approx(0.5, abs=0.03)
    assert metrics.log_loss == pytest.approx(metrics.constant_log_loss, rel=0.002)


def test_a_small_vertical_keeps_what_the_global_model_learnt(examples):
    shared, small = train_model(examples, PLAIN, CROSS, Training(method="two_step")).model, examples.take(slice(400))
    alone, corrected = (
        train_model(small, PLAIN, [], Training(method="two_step"), prior).model for prior in (None, shared)
    )
    losses = [evaluate(model, examples.gate).log_loss for model in (shared, corrected, alone)]
    assert losses[1] == pytest.approx(losses[0], rel=0.01)
    assert losses[2] > 1.05 * losses[1]


def test_a_vertical_corrects_the_global_model_where_it_differs(examples):
    shared = train_model(examples, PLAIN, [], Training(method="two_step")).model
    flipped = replace(examples, labels=1 - examples.labels)
    trained = train_model(flipped, PLAIN, CROSS, Training(method="two_step"), shared)
    refitted = refit_model(flipped, PLAIN, CROSS, Training(method="two_step"), trained.penalties, prior=shared)
    for model in (trained.model, refitted):
        assert np.abs(model.predict(examples.rows) - (1 - examples.rows["truth"].to_numpy())).mean() < 0.03
        assert [term.name for term in model.terms] == ["ad", "site", "ad x site"]


def test_the_overfit_limit_does_not_bind_where_held_out_users_are_known(examples):
    training = Training(method="two_step", l2=[10, 3000], max_overfit=1e-6)
    by_row = chosen(train_model(replace(examples, split=Split(by="row")), WITH_NOISE, [], training))
    assert by_row == chosen(train_model(examples, WITH_NOISE, [], training.model_copy(update={"max_overfit": 1})))
    assert by_row != chosen(train_model(examples, WITH_NOISE, [], training))
