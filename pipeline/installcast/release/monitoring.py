"""The step that scores a day's traffic with the champions that were trained before it."""

from dataclasses import replace
from datetime import date
from functools import partial

import numpy as np

from installcast.datasets import ensure_examples, load_examples
from installcast.lake import Manifest, Output, Project, Step
from installcast.model import Model, load_bundle
from installcast.registry import Release, ReleaseLog
from installcast.release.gates import MONITORING_GATES, Evaluation, apply_gates
from installcast.release.records import MONITORING_KIND, MonitoringResult
from installcast.release.scoring import Scored, rows_for
from installcast.release.targets import target_change
from installcast.schema.days import day_key
from installcast.schema.errors import DamagedError
from installcast.schema.roles import Task


def monitor_champions(project: Project, day: date) -> list[str]:
    """Store how the champions did on `day`, and return an alert for each model that did badly or cannot be read."""
    states = ReleaseLog(project.lake).states()
    alerts, watched = [], []
    for vertical, state in sorted(states.items()):
        if state.champion and (damage := _damage(project, state.champion)):
            alerts.append(f"{vertical}: champion {state.champion.version} cannot be read: {damage}")
        if state.champion:
            alerts += [
                f"{vertical}: champion {state.champion.version} still predicts the old {task.upper()} target"
                f" ({change}), and that model is not monitored; `installcast promote` replaces it"
                for task, change in _target_changes(project, state.champion).items()
            ]
        # Once `day` has been trained on, it is still the champion before that one which met its traffic unseen.
        release = next((each for each in (state.champion, *state.previous) if each and each.day < day), None)
        if release and not _damage(project, release):
            watched.append(release)
    if not watched:
        return alerts
    serving = {state.champion.version for state in states.values() if state.champion}
    for stored in project.lake.ensure(_step(project, day, watched)).facts["results"]:
        result = MonitoringResult.model_validate(stored)
        failed = [each.describe() for each in result.gate_results if each.outcome == "failed"]
        if failed and result.version in serving:
            alerts.append(f"{result.vertical}: champion {result.version} on {day_key(day)}: {'; '.join(failed)}")
    return alerts


def score_day(project: Project, model: Model, task: Task, stored: Manifest, vertical: str, day: date) -> Scored:
    """The model's scores of all users' rows of `day`, among the stored examples."""
    examples = load_examples(project, stored, vertical)
    examples = examples.take(examples.days == np.datetime64(day))
    if not len(examples):
        return Scored(examples, np.zeros(0))
    rows = rows_for(project, model, task, stored, examples)  # its own fields, which the settings may have dropped since
    return Scored(replace(examples, rows=rows), model.predict(rows))


def _target_changes(project: Project, release: Release) -> dict[Task, str]:
    origins = ((task, origin) for task, origin in release.origins.items() if task in project.settings.tasks)
    return {task: change for task, origin in origins if (change := target_change(project, task, origin))}


def _damage(project: Project, release: Release) -> str | None:
    try:
        load_bundle(project.lake, release.bundle)
    except DamagedError as error:
        return str(error)
    return None


def _step(project: Project, day: date, releases: list[Release]) -> Step:
    examples = ensure_examples(project, day)
    return Step(
        kind=MONITORING_KIND,
        key=day_key(day),
        build=partial(_build, project, day, releases, examples),
        inputs=list(examples.values()),
        settings={
            "champions": [release.bundle for release in releases],
            **project.settings.release.model_dump(include={"gates", "max_auc_drop"}),
        },
    )


def _build(
    project: Project, day: date, releases: list[Release], examples: dict[Task, Manifest], output: Output
) -> None:
    results = []
    for release in releases:
        for task, model in load_bundle(project.lake, release.bundle).models.items():
            if task not in examples or task in _target_changes(project, release):
                continue
            scored = score_day(project, model, task, examples[task], release.vertical, day)
            if not len(scored.scores):
                continue
            floor = release.origins[task].auc_floor if task in release.origins else None
            evaluation = Evaluation(task, model, scored, project.settings, auc_floor=floor)
            results.append(
                MonitoringResult(
                    day=day,
                    vertical=release.vertical,
                    version=release.version,
                    task=task,
                    metrics=scored.metrics(),
                    gate_results=list(apply_gates(MONITORING_GATES, evaluation).values()),
                )
            )
    output.facts = {"results": [result.model_dump(mode="json") for result in results]}
