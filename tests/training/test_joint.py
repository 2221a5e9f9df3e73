"""The joint method on planted effects: what it finds, what it leaves out, and what its refit keeps."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from pydantic import ValidationError

from installcast.config.modelling import Training
from installcast.datasets import GATE, Examples, ModelInputs
from installcast.datasets.split import assign_folds
from installcast.metrics import sigmoid
from installcast.model import FactorTerm, Field, load_bundle
from installcast.training import evaluate, joint_design, refit_model, train_model
from installcast.training.methods import with_tables_only
from tests.model.test_bundle import store

ROWS = 20_000
USER, AD, SITE = (
    Field(name=name, column=name, side=side) for name, side in (("user", "user"), ("ad", "demand"), ("site", "supply"))
)
TAGS = Field(name="tags", column="tags", side="demand", max_values=5, separator="|")
INPUTS = ModelInputs((USER, AD, SITE), ())


def examples_of(columns, margins):
    keys, truth = np.arange(len(margins)), sigmoid(margins)
    rows = pa.table({name: values.astype(str) for name, values in columns.items()} | {"row_key": keys, "truth": truth})
    labels, ones = np.random.default_rng(1).binomial(1, truth).astype(float), np.ones(len(keys))
    return Examples(rows, labels, ones, keys, assign_folds(keys, 0), np.zeros(len(keys), "datetime64[D]"), ones > 0)


def drawn(**sizes):
    random = np.random.default_rng(0)
    return {name: random.integers(size, size=ROWS) for name, size in sizes.items()}


def error(model, examples):
    return np.abs(model.predict(examples.rows) - examples.rows["truth"].to_numpy()).mean()


def names(model):
    return [term.name for term in model.terms]


def kept(trained):
    return {choice.part for choice in trained.choices if choice.kept}


@pytest.fixture(scope="module")
def tastes():
    """Few pairs of a user and an ad recur, and their effects have rank 2."""
    codes, (users, ads) = drawn(user=150, ad=150, site=3), np.random.default_rng(2).normal(size=(2, 150, 2))
    return examples_of(codes, (users[codes["user"]] * ads[codes["ad"]]).sum(axis=1) - 0.5)


@pytest.fixture(scope="module")
def with_factors(tastes):
    return train_model(tastes, INPUTS, [], Training())


@pytest.fixture(scope="module")
def paired():
    codes = drawn(user=100, ad=6, site=4)
    return examples_of(codes, -1 + 0.3 * codes["ad"] + np.where((codes["ad"] + codes["site"]) % 2, 0.8, -0.8))


def test_factors_learn_what_a_cross_cannot(tastes, with_factors):
    without = train_model(tastes, INPUTS, [], Training(max_rank=0))
    assert "factors" in kept(with_factors) - kept(without)
    assert 2 <= with_factors.penalties.rank < 12
    assert error(with_factors.model, tastes.gate) < 0.5 * error(without.model, tastes.gate)


def test_a_new_user_has_no_vector_and_a_calibrated_score(tastes, with_factors):
    (factors,) = (term for term in with_factors.model.terms if isinstance(term, FactorTerm))
    strangers = tastes.rows.set_column(0, "user", pa.array(["new"] * ROWS))
    assert not factors.request["user"][0].any()
    assert with_factors.model.predict(strangers).mean() == pytest.approx(tastes.labels.mean(), abs=0.03)


def test_the_gate_rows_have_no_influence_and_a_fit_repeats(tastes, with_factors):
    flipped = replace(tastes, labels=np.where(tastes.part == GATE, 1 - tastes.labels, tastes.labels))
    again = train_model(flipped, INPUTS, [], Training())
    assert again.model.margins(tastes.rows).tolist() == with_factors.model.margins(tastes.rows).tolist()


@pytest.mark.parametrize("warm", [True, False])
def test_a_refit_keeps_the_terms_and_gains_from_all_the_rows(tastes, with_factors, warm):
    start = with_factors.model if warm else None
    refitted = refit_model(tastes, INPUTS, [], Training(), with_factors.penalties, start)
    assert names(refitted) == names(with_factors.model)
    assert error(refitted, tastes) < error(with_factors.model, tastes)
    assert evaluate(refitted, tastes).bias == pytest.approx(1, abs=0.02)


def test_a_model_with_factors_is_stored_with_one_that_has_none(tastes, with_factors, tmp_path):
    model = with_tables_only(with_factors.model, tastes, INPUTS, [], Training(), with_factors.penalties)
    loaded = load_bundle(*store(model, tmp_path)).models["ctr"]
    assert names(loaded.tables_only) == names(loaded)[:-1]
    assert loaded.tables_only.margins(tastes.rows).tolist() == model.tables_only.margins(tastes.rows).tolist()
    assert evaluate(loaded.tables_only, tastes).bias == pytest.approx(1, abs=0.02)


def test_few_fields_are_all_paired_unless_banned_or_noisy(paired):
    found = train_model(paired, INPUTS, [], Training(max_rank=0))
    assert "ad x site" in names(found.model) and error(found.model, paired) < 0.02
    assert with_tables_only(found.model, paired, INPUTS, [], Training(), found.penalties).tables_only is None
    for inputs, limit in (
        (replace(INPUTS, banned=(("ad", "site"),)), 10),
        (replace(INPUTS, noisy=frozenset({"site"})), 10),
        (INPUTS, 2),
    ):
        model = train_model(paired, inputs, [], Training(max_rank=0, all_pairs_up_to=limit)).model
        assert "ad x site" not in names(model)


def test_on_shuffled_labels_only_the_given_terms_stay_and_they_do_no_harm(paired):
    shuffled = replace(paired, labels=np.random.default_rng(3).permutation(paired.labels))
    trained = train_model(shuffled, INPUTS, [("site", "user")], Training())
    metrics = evaluate(trained.model, shuffled.gate)
    assert names(trained.model) == ["user", "ad", "site", "site x user"] and not kept(trained)
    assert metrics.log_loss == pytest.approx(metrics.constant_log_loss, rel=0.002)


@pytest.mark.parametrize("method", ["joint", "two_step"])
def test_lists_and_three_fields_are_fitted_and_left_out_of_the_tables_only_model(method):
    codes = drawn(user=2, ad=2, site=2, first=4, second=4)
    first, second = codes.pop("first"), codes.pop("second") + 4
    margins = np.where(sum(codes.values()) % 2, 0.8, -0.8) + (first == 0) * codes["site"] - (second == 5)
    examples = examples_of(
        codes | {"tags": np.char.add(np.char.add(first.astype(str), "|"), second.astype(str))}, margins
    )
    crosses = [("ad", "site", "user"), ("site", "tags")]
    given = (examples, ModelInputs((USER, AD, SITE, TAGS), ()), crosses, Training(method=method))
    trained = train_model(*given)
    model = with_tables_only(refit_model(*given, trained.penalties, trained.model), *given, trained.penalties)
    assert error(model, examples) < 0.02
    assert model.tables_only.fields == (USER, AD, SITE)
    assert max(len(term.fields) for term in model.tables_only.terms) <= 2
    assert evaluate(model.tables_only, examples).bias == pytest.approx(1, abs=0.01)


def test_a_vertical_keeps_the_global_factors_and_corrects_where_it_differs(tastes, with_factors):
    own = tastes.take(slice(8000))
    columns = {name: own.rows[name].to_numpy() for name in ("user", "ad", "site")}
    truth = own.rows["truth"].to_numpy()
    own = examples_of(columns, np.log(truth / (1 - truth)) + (columns["site"] == "0"))
    corrected = train_model(own, INPUTS, [], Training(), with_factors.model).model
    assert corrected.terms[-1] is with_factors.model.terms[-1]
    assert error(corrected, own.gate) < 0.85 * error(with_factors.model, own.gate)


@pytest.mark.parametrize("ids", [np.arange(ROWS).astype(str), [None] * ROWS])
def test_an_unlisted_user_who_never_returns_is_no_field_of_the_model(paired, ids):
    examples = replace(paired, rows=paired.rows.set_column(0, "user", pa.array(ids, pa.string())))
    trained = train_model(examples, ModelInputs((AD, SITE), (), user=USER), [], Training())
    assert trained.model.fields == (AD, SITE) and kept(trained) == {"automatic crosses"}


def test_the_rarest_values_are_pruned_beyond_the_caps(tastes, monkeypatch):
    monkeypatch.setattr(joint_design, "MAX_FIELD_VALUES", 100)
    monkeypatch.setattr(joint_design, "MAX_CROSS_VALUES", 1000)
    model = train_model(tastes, INPUTS, [("ad", "user")], Training(max_rank=0, all_pairs_up_to=0)).model
    user, _, _, cross = (term.size for term in model.terms)
    assert user == 100 and 100 < cross <= 1000


@pytest.mark.parametrize("setting", [{"l1": [1]}, {"l2": [3]}, {"tune_by": "auc"}, {"max_overfit": 0.05}])
def test_a_setting_that_tunes_penalties_selects_the_two_step_method(setting):
    assert (Training(**setting).method, Training(**setting).min_count) == ("two_step", 2)
    assert Training.model_validate(Training().model_dump()).method == "joint"
    with pytest.raises(ValidationError, match="learns its penalties"):
        Training(method="joint", **setting)
