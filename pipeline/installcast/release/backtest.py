"""The step that trains through a day, as the pipeline would have, and scores the next."""

import math
from collections.abc import Mapping
from datetime import date
from functools import partial

from pydantic import BaseModel

from installcast.datasets import training_day
from installcast.lake import Kind, Manifest, Output, Params, Project, Runtime, Step
from installcast.metrics import Metrics
from installcast.model.candidate import CANDIDATES
from installcast.release.monitoring import score_day
from installcast.release.scoring import production_columns, production_scored
from installcast.schema.days import shift
from installcast.schema.roles import STREAMS, Task
from installcast.training.refit import refitted_model


class BacktestParams(Params, frozen=True):
    production: dict[Task, str | None]  # the columns with the scores of the system that served the rows


class NextDay(Metrics, frozen=True):
    corrected: bool  # whether any label was corrected for lag
    production: Metrics | None


class Backtest(BaseModel, frozen=True):
    tasks: dict[Task, NextDay]


BACKTESTS = Kind("backtest", BacktestParams, Backtest, (), "forever", added=("production",))


def backtest_step(project: Project, candidate: Manifest, later: Mapping[Task, Manifest]) -> Step:
    """`later` holds the examples of `labelled_on`. The build reads the candidate's refits."""
    params, build = BacktestParams(production=production_columns(project.settings)), partial(_build, candidate, later)
    inputs = [candidate, *later.values()]
    return BACKTESTS.step(project, [CANDIDATES.scope(candidate)], candidate.key, params, inputs, build)


def labelled_on(project: Project, task: Task, day: date) -> date:
    """The day whose examples hold those of `day`, with their labels as mature as the lake can give them."""
    window = math.ceil(project.settings.attribution.window_days(STREAMS[task][1]))
    return training_day(project, shift(day, min(window, project.settings.training.window_days - 1))) or day


def _build(
    candidate: Manifest, later: Mapping[Task, Manifest], runtime: Runtime, params: BacktestParams, _: Output
) -> Backtest:
    vertical, results = CANDIDATES.params(candidate).vertical, {}
    for task, examples in later.items():
        served = refitted_model(runtime.lake, candidate, task)
        scored = score_day(runtime, served, task, examples, vertical, shift(candidate.day, 1))
        production = production_scored(params.production[task], scored.examples)
        results[task] = NextDay(
            **dict(scored.metrics()),
            corrected=not scored.examples.mature.all(),
            production=production.known().metrics() if production else None,
        )
    return Backtest(tasks=results)
