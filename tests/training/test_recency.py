"""Recency weights on planted change: what they move, what they leave alone, and when they are left out."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from pydantic import ValidationError

from installcast.config.modelling import Training
from installcast.datasets.split import split_rows
from installcast.metrics import sigmoid
from installcast.schema.split import Split
from installcast.training import refit_model, train_model
from tests.training.test_joint import INPUTS, ROWS, drawn, error, examples_of, kept

PLAIN = {"max_rank": 0, "history": False, "all_pairs_up_to": 0}
CODES = drawn(user=2000, ad=8, site=3)
DAYS = np.random.default_rng(4).uniform(0, 20, ROWS)
STEADY = -1 + np.random.default_rng(5).normal(size=2000)[CODES["user"]]
DRIFT = np.where(CODES["ad"] % 2, 1, -1) * np.clip(DAYS - 10, 0, 6) / 6  # half of the ads rise, and half fall


def dated(margins, days=DAYS):
    examples, keys = examples_of(CODES, margins), np.arange(ROWS)
    times = np.datetime64("2026-03-01", "us") + (days * 86_400e6).astype("timedelta64[us]")
    split, fold = split_rows(Split(), keys, keys, times, examples.weights)
    return replace(examples, rows=examples.rows.append_column("serve_time", pa.array(times)), split=split, fold=fold)


def fitted(examples, **settings):
    training = Training(**PLAIN, **settings)
    trained = train_model(examples, INPUTS, [], training)
    return trained, refit_model(examples, INPUTS, [], training, trained.penalties, trained.model)


def ad_effects(model):
    rows = pa.table({"user": ["new"] * 8, "ad": list("01234567"), "site": ["0"] * 8})
    margins = model.margins(rows)
    return (margins[1::2].mean() - margins[::2].mean()) / 2


def test_the_candidate_and_the_refit_follow_a_drift_and_rare_ids_keep_their_weights():
    examples = dated(STEADY + DRIFT)
    (trained, refitted), (flat, flat_refit) = fitted(examples), fitted(examples, half_life_days="none")
    assert "recency" in kept(trained) - kept(flat)
    assert f"a half-life of {trained.penalties.half_life_days:g} day" in trained.choices[-1].reason
    assert error(trained.model, examples.gate) < 0.85 * error(flat.model, examples.gate)
    assert ad_effects(flat_refit) < 0.45 and ad_effects(refitted) == pytest.approx(1, abs=0.3)
    assert refitted.terms[0].name == "user"
    assert refitted.terms[0].weights == pytest.approx(flat_refit.terms[0].weights, abs=0.02)


def test_without_drift_the_half_life_is_none_and_a_fixed_one_does_no_harm():
    examples = dated(STEADY)
    (trained, refitted), (fixed, fixed_refit) = fitted(examples), fitted(examples, half_life_days=0.5)
    assert (trained.penalties.half_life_days, fixed.penalties.half_life_days) == (None, 0.5)
    assert error(fixed_refit, examples) == pytest.approx(error(refitted, examples), rel=0.01)


def test_a_rise_of_the_overall_rate_is_followed_despite_a_stray_late_row():
    days = np.where(np.arange(ROWS) == 0, 400, DAYS)
    examples = dated(-3 + 1.5 * (DAYS > 12), days)
    _, refitted = fitted(examples, half_life_days=2)
    assert refitted.predict(examples.rows).mean() == pytest.approx(sigmoid(np.array(-1.5)), rel=0.15)


def test_an_undated_log_has_no_recency():
    examples = dated(STEADY + DRIFT, np.zeros(ROWS))
    (trained, refitted), (_, flat) = fitted(examples, half_life_days=1), fitted(examples, half_life_days="none")
    assert "recency" not in {choice.part for choice in trained.choices}
    assert refitted.margins(examples.rows).tolist() == flat.margins(examples.rows).tolist()


@pytest.mark.parametrize("given", [0, -1, "soon", True, float("nan"), [2]])
def test_a_half_life_is_a_number_of_days_or_a_word(given):
    assert Training(half_life_days=False).half_life_days == "none"
    with pytest.raises(ValidationError, match="a number of days above 0"):
        Training(half_life_days=given)
