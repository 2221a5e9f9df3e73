"""The step that trains through a day, as the pipeline would have, and scores the next."""

from collections.abc import Mapping
from datetime import date
from functools import partial

from installcast.datasets import examples_step, load_examples, training_day
from installcast.datasets.labels import STREAMS
from installcast.lake import Manifest, Output, Project, Step
from installcast.model import load_bundle
from installcast.quality.rates import window_days
from installcast.release.monitoring import score_day
from installcast.release.refit import examples_of, refit
from installcast.release.scoring import production_scored
from installcast.schema.days import shift
from installcast.schema.hashing import safe_name
from installcast.schema.roles import Task


def backtest_step(project: Project, candidate: Manifest) -> Step:
    """Builds the examples that hold the next day, with their labels as mature as the lake can give them."""
    next_day = shift(candidate.day, 1)
    tasks: list[Task] = list(candidate.facts["tasks"])
    later = {
        task: project.lake.ensure(examples_step(project, task, _labelled_on(project, task, next_day))) for task in tasks
    }
    return Step(
        kind=f"backtest/{project.recipe}/{safe_name(candidate.settings['vertical'])}",
        key=candidate.key,
        build=partial(_build, project, candidate, later),
        inputs=[candidate, *later.values()],
    )


def _labelled_on(project: Project, task: Task, day: date) -> date:
    _, outcomes = STREAMS[task]
    window = window_days(project.settings, outcomes)
    return training_day(project, shift(day, min(window, project.settings.training.window_days - 1))) or day


def _build(project: Project, candidate: Manifest, later: Mapping[Task, Manifest], output: Output) -> None:
    vertical, results = candidate.settings["vertical"], {}
    for task, model in load_bundle(project.lake, candidate.facts["bundle"]).models.items():
        examples = load_examples(project, examples_of(project, candidate, task), vertical)
        served = refit(project, candidate, task, model, examples)
        scored = score_day(project, served, task, later[task], vertical, shift(candidate.day, 1))
        production = production_scored(project, task, scored.examples)
        results[task] = {
            **scored.metrics(),
            "corrected": not scored.examples.mature.all(),
            "production": production.known().metrics() if production else None,
        }
    output.facts = {"tasks": results}
