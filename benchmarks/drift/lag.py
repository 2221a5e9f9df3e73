"""Are apps with quick and with slow installs priced alike? The CVR model's next-day bias for each group.

It is trained with a lag curve for each app, as by default, with one curve for all, and on the eventual labels, which no
correction can beat. That last bias is the model's own and the market's.

The curves are also tried on TalkingData's real installs, where ../shared/data has them.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.accuracy.datasets import DATA
from benchmarks.drift.market import Market, Trial
from benchmarks.harness import mean_interval, progress
from installcast.attribution import estimate_app_lags, estimate_lag
from installcast.datasets import EXAMPLES, Examples, examples_step, load_examples, model_inputs
from installcast.training import refit_model, train_model

# The market's own move from one day to the next is as large as the target's margin, so a week's days are summed.
SCORED_DAYS = (14, 16, 18, 20)
LABELLINGS = ("by_app", "one_curve", "eventual")
GROUPS = ("quick", "slow")
_REAL_LOG = DATA / "talkingdata_clicks.csv.gz"
_FOLDS, _AGES = 10, np.array([60, 600, 3600])


def measure(trial: Trial) -> dict[str, Any]:
    markets = (trial.market(seed, SCORED_DAYS[-1] + 1).prepared() for seed in trial.seeds)
    installs = pd.DataFrame([row for market in markets for day in SCORED_DAYS for row in _installs(market, day)])
    biases, daily = _biases(installs, "seed"), _biases(installs, "seed", "day")
    return {
        "worst_app_bias": _worst(biases["by_app"]),
        "worst_app_bias_with_one_curve": _worst(biases["one_curve"]),
        "worst_app_bias_with_eventual_labels": _worst(biases["eventual"]),
        "lag": {
            "data": "simulated",
            "bias_by_seed": {name: {group: biases[name][group].tolist() for group in GROUPS} for name in LABELLINGS},
            "worst_bias_of_a_single_day": {name: _worst(daily[name]) for name in LABELLINGS},
        },
        "lag_on_talkingdata": _real_installs() if _REAL_LOG.exists() else None,
    }


def _biases(installs: pd.DataFrame, *keys: str) -> pd.Series:
    sums = installs.groupby(["labels", "group", *keys])[["predicted", "true"]].sum()
    return sums["predicted"] / sums["true"]


def _worst(biases: pd.Series) -> float:
    return float(max(biases, key=lambda bias: abs(bias - 1)))


def _installs(market: Market, day: int) -> Iterator[dict[str, Any]]:
    """Those that the day before's model predicts, and those that the true probabilities expect."""
    progress("seed %d, day %d", market.scenario.seed, day)
    inputs, training = model_inputs(market.project), market.project.settings.training
    rows, truth = market.served("cvr", day)
    for labels, examples in zip(LABELLINGS, _labellings(market, day - 1), strict=True):
        penalties = train_model(examples, inputs, (), training).penalties
        scores = refit_model(examples, inputs, (), training, penalties).predict(rows)
        for group in GROUPS:
            own = truth["app_lag"].to_numpy() == group
            sums = {"predicted": scores[own].sum(), "true": truth["pcvr"].to_numpy()[own].sum()}
            yield {"seed": market.scenario.seed, "day": day, "labels": labels, "group": group, **sums}


def _labellings(market: Market, day: int) -> tuple[Examples, ...]:
    project, split = market.project, market.project.settings.training.wanted_split
    stored = project.lake.ensure(examples_step(project, "cvr", market.scenario.date(day)))
    pooled = EXAMPLES.result(stored).model_copy(update={"app_lags": None}).model_dump(mode="json")
    one_curve = load_examples(project.lake, stored.model_copy(update={"facts": pooled}), split=split)
    converted = market.truth_of(one_curve.rows, "clicks")["converted"].to_numpy()
    eventual = replace(one_curve, labels=converted.astype(np.float64), weights=np.ones(len(converted)))
    return load_examples(project.lake, stored, split=split), one_curve, eventual


def _real_installs() -> dict[str, Any]:
    """Cross-validated Brier scores of whether an install came within a minute, ten minutes and an hour."""
    log = pd.read_csv(_REAL_LOG, dtype={"app": str}, parse_dates=["click_time", "attributed_time"])
    installs = log[log["is_attributed"] == 1]
    lags = (installs["attributed_time"] - installs["click_time"]).dt.total_seconds().to_numpy()
    apps, folds = pa.array(installs["app"].tolist()), np.arange(len(lags)) % _FOLDS
    one_curve, by_app = np.empty((2, len(lags), len(_AGES)))
    for fold in range(_FOLDS):
        held = folds == fold
        seen = lags[~held], np.full((~held).sum(), np.inf)
        overall, own = estimate_lag(*seen), estimate_app_lags(*seen, apps.filter(~held))
        one_curve[held] = by_app[held] = overall.reported_by(_AGES)
        if own:
            shares = [own.reported_by(np.full(held.sum(), age), apps.filter(held), overall) for age in _AGES]
            by_app[held] = np.column_stack(shares)
    came = lags[:, np.newaxis] <= _AGES
    pooled_errors, own_errors = (((came - shares) ** 2).mean(axis=1) for shares in (one_curve, by_app))
    return {
        "installs": len(lags),
        "brier_with_one_curve": pooled_errors.mean(),
        "brier_by_app": own_errors.mean(),
        "brier_gain": mean_interval((pooled_errors - own_errors).tolist()),
    }
