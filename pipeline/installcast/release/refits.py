"""The model that would serve: the refit, moved to the market's level after a shift, and the gate that checks it."""

from dataclasses import replace
from datetime import date

import numpy as np

from installcast.config.release import Gates
from installcast.datasets import Examples
from installcast.model import Model
from installcast.release.bias import bias_interval
from installcast.release.gates import Evaluation, bias, champion, slices
from installcast.release.records import GateResult
from installcast.release.scoring import MOST_ROWS_SCORED, Scored, on_days
from installcast.training.recalibration import mean_shift

_LEVEL_DAYS = 7  # a whole week, so that no weekday counts more than another
_LIMIT = "as calibrated as the candidate must be, and no worse than it"


def at_new_level(refit: Model, examples: Examples, since: date, limits: Gates) -> Model:
    """Most of the window lies before a shift for weeks. So the intercept is set by the days after it, if surely off."""
    first = max(np.datetime64(since), examples.days.max() - (_LEVEL_DAYS - 1))
    recent = examples.take(np.flatnonzero(examples.days >= first)[:MOST_ROWS_SCORED])
    scored = Scored(recent, refit.predict(recent.rows))
    if scored.positives < limits.min_positives:
        return refit
    interval = bias_interval(scored, limits.confidence)
    return refit if interval.low <= 1 <= interval.high else _levelled(refit, recent)


def check_refit(evaluation: Evaluation, refit: Model, unusual: list[date], shifted: bool) -> GateResult:
    """It has learnt from the gate rows, so it should do at least as well on them as the candidate, which has not.

    That shows a fit that diverged or lost its terms. It cannot show overfitting. The refit is not meant to match the
    `unusual` days' level, nor that of the days before them once the market has `shifted`.
    """
    rows, task = evaluation.held_out.examples, evaluation.task
    scores = refit.predict(rows.rows)
    if not np.isfinite(scores).all():
        return GateResult(gate="refit", task=task, outcome="failed", limit=_LIMIT, reason="some scores are not numbers")
    scored = Scored(rows, scores).levelled(on_days(rows, unusual))
    if shifted:
        scored = scored.levelled(~on_days(rows, unusual))
    refitted = replace(evaluation, held_out=scored, champion=evaluation.held_out, resplit=None, renumbered=False)
    results = [each for gate in (bias, slices, champion) if (each := gate(refitted))]
    failed = [each.reason for each in results if each.outcome == "failed"]
    reason = "; ".join(failed or [results[-1].reason]).replace("the champion model's", "the candidate's")
    return GateResult(
        gate="refit",
        task=task,
        outcome="failed" if failed else "passed",
        value=results[-1].value,
        interval=results[-1].interval,
        limit=_LIMIT,
        reason=f"refitted on all rows, {reason}",
    )


def _levelled(model: Model, examples: Examples) -> Model:
    intercepts = (model.intercepts[0] + mean_shift(model.margins(examples.rows), examples), model.intercepts[1])
    return replace(
        model, intercepts=intercepts, tables_only=model.tables_only and _levelled(model.tables_only, examples)
    )
