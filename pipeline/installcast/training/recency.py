"""Recency weights: moving a joint fit's weights towards what the newest rows say, and choosing the half-life."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from installcast.config.modelling import Training
from installcast.datasets import Examples
from installcast.model import Model, TableTerm
from installcast.model.candidate import Choice
from installcast.schema.mapped import mapped
from installcast.solver import Design
from installcast.solver.recency import RecencyFit
from installcast.training.joint_rows import LEAST_GAIN, Fitted, Rows

RECENCY = "recency"  # as a part that is chosen
_HALF_LIVES = (1.0, 2.0, 4.0, 8.0, 16.0)  # in days
_LEAST_ROWS_A_VALUE = 5  # on average; fewer cannot show a change
_ALL_ROWS = ""  # as a field with one value, which stands for the intercept


@dataclass(frozen=True)
class Recency:
    half_life_days: float | None
    changes: Mapping[str, NDArray[np.float64]]  # by table

    def added_to(self, model: Model) -> Model:
        terms = tuple(
            replace(term, weights=term.weights + self.changes[term.name])
            if isinstance(term, TableTerm) and term.name in self.changes
            else term
            for term in model.terms
        )
        level = float(self.changes[_ALL_ROWS][0]) if _ALL_ROWS in self.changes else 0.0
        return replace(model, terms=terms, intercepts=(model.intercepts[0] + level, model.intercepts[1]))

    def margins(self, design: Design) -> NDArray[np.float64]:
        parts = (each if name == _ALL_ROWS else design.lookup(name, each) for name, each in self.changes.items())
        return sum(parts, np.zeros(design.rows))


_NONE = Recency(None, {})


def fit_recency(rows: Rows, fitted: Fitted, half_life_days: float | None) -> Recency:
    ages = _ages(rows.examples)
    if ages is None or half_life_days is None:
        return _NONE
    fit, weights = _fit_of(rows, fitted), 0.5 ** (ages / half_life_days)
    return Recency(half_life_days, fit.changes(fit.changing(weights), weights))


def tune_recency(rows: Rows, fitted: Fitted, tuning: Rows, training: Training) -> tuple[Recency, list[Choice]]:
    """The half-life under which the tuning rows are predicted best, or none. An undated log has no such choice."""
    ages, wanted = _ages(rows.examples), training.half_life_days
    if ages is None:
        return _NONE, []
    if wanted == "none":
        return _left_out("`training.half_life_days` is none")
    if wanted != "tuned":
        fixed = fit_recency(rows, fitted, wanted)
        return fixed, [Choice(part=RECENCY, kept=True, reason=f"{_described(fixed)}, as the settings say")]
    if rows.examples.split.by != "time":
        return _left_out("the tuning rows are no later than the training rows")
    half_lives = [days for days in _HALF_LIVES if days < ages.max()]
    if not half_lives:
        return _left_out("the training rows span no more than a day")
    fit = _fit_of(rows, fitted)
    names = fit.changing(0.5 ** (ages / half_lives[(len(half_lives) - 1) // 2]))
    if not names:
        return _left_out("the training rows show no change over time")

    flat = fitted.posterior.log_odds(tuning.design)
    tried = [Recency(days, fit.changes(names, 0.5 ** (ages / days))) for days in half_lives]
    without, *losses = (float(tuning.losses(flat + each.margins(tuning.design)).sum()) for each in (_NONE, *tried))
    best, loss = tried[int(np.argmin(losses))], min(losses)
    reason = f"the tuning rows' log loss is {loss:.5f} with {_described(best)}, and {without:.5f} without"
    if without - loss > LEAST_GAIN * without:
        return best, [Choice(part=RECENCY, kept=True, reason=reason)]
    return _left_out(reason + (", which is too small a gain" if loss < without else ""))


def _left_out(reason: str) -> tuple[Recency, list[Choice]]:
    return _NONE, [Choice(part=RECENCY, kept=False, reason=reason)]


def _described(recency: Recency) -> str:
    days, names = recency.half_life_days, ", ".join(name or "the overall rate" for name in recency.changes)
    return f"a half-life of {days:g} day{'' if days == 1 else 's'} (which moves {names or 'no weight'})"


def _ages(examples: Examples) -> NDArray[np.float64] | None:
    """In days, counted from nearly the newest row, so that a stray late one does not make all others old."""
    if "serve_time" not in examples.rows.column_names or not len(examples):
        return None
    times = examples.rows["serve_time"].to_numpy()
    days = (times - times.min()) / np.timedelta64(1, "D")
    return mapped(np.maximum(np.quantile(days, 0.995) - days, 0)) if days.any() else None


def _fit_of(rows: Rows, fitted: Fitted) -> RecencyFit:
    design, count = rows.design, len(rows.examples)
    tables = [column.name for column in fitted.columns if column.part == "weights" and column.name in design.names]
    names = [name for name in tables if design.size(name) * _LEAST_ROWS_A_VALUE <= count]
    penalties = {name: float(fitted.posterior.weights[name].penalty) for name in names} | {_ALL_ROWS: 1.0}
    design = Design((_ALL_ROWS,), (np.zeros(count, np.uint8),), (1,)) + design.select(names)
    # Not the left-out margins: a row's label is in later rows' histories, which gives those a trend of their own.
    own = fitted.posterior.scale * fitted.posterior.row_margins + fitted.posterior.shift
    margins = mapped(rows.margins + rows.targets.offsets + own)
    return RecencyFit(design, penalties, margins, rows.targets.labels, rows.targets.weights)
