"""The step that scores a day's traffic with the champions that were trained before it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import partial

import numpy as np

from installcast.datasets import load_examples
from installcast.lake import Manifest, Output, Project, Runtime, Step
from installcast.model import Model, is_intact, load_bundle
from installcast.registry import Release, ReleaseLog
from installcast.release.gates import MONITORING_GATES, Evaluation, apply_gates
from installcast.release.records import MONITORING, Monitoring, MonitoringParams, MonitoringResult
from installcast.release.scoring import Scored, rows_for
from installcast.release.targets import target_change
from installcast.schema.days import day_key
from installcast.schema.errors import DamagedError
from installcast.schema.roles import Task


def monitoring_step(project: Project, day: date, examples: Mapping[Task, Manifest]) -> Step | None:
    """None where no champion was trained before `day`."""
    releases = []
    for _, state in sorted(ReleaseLog(project.lake).states().items()):
        # Once `day` has been trained on, it is still the champion before that one which met its traffic unseen.
        release = next((each for each in (state.champion, *state.previous) if each and each.day < day), None)
        if release and is_intact(project.lake, release.bundle):
            releases.append(release)
    params = MonitoringParams(
        champions=[release.bundle for release in releases],
        gates=project.settings.release.gates,
        max_auc_drop=project.settings.release.max_auc_drop,
        old_targets=[(release.version, task) for release in releases for task in _target_changes(project, release)],
    )
    build = partial(_build, day, releases, examples)
    return MONITORING.step(project, [], day, params, examples.values(), build) if releases else None


def champion_alerts(project: Project, monitored: Sequence[MonitoringResult]) -> list[str]:
    """One for each model in service that did badly, cannot be read, or predicts another target than the settings'."""
    champions, alerts = ReleaseLog(project.lake).champions(), []
    for vertical, champion in sorted(champions.items()):
        if damage := _damage(project, champion):
            alerts.append(f"{vertical}: champion {champion.version} cannot be read: {damage}")
        alerts += [
            f"{vertical}: champion {champion.version} still predicts the old {task.upper()} target"
            f" ({change}), and that model is not monitored; `installcast promote` replaces it"
            for task, change in _target_changes(project, champion).items()
        ]
    serving = {champion.version for champion in champions.values()}
    for result in monitored:
        failed = "; ".join(each.describe() for each in result.gate_results if each.outcome == "failed")
        if failed and result.version in serving:
            alerts.append(f"{result.vertical}: champion {result.version} on {day_key(result.day)}: {failed}")
    return alerts


def score_day(runtime: Runtime, model: Model, task: Task, stored: Manifest, vertical: str, day: date) -> Scored:
    """The model's scores of all users' rows of `day`, among the stored examples."""
    examples = load_examples(runtime.lake, stored, vertical)
    examples = examples.take(examples.days == np.datetime64(day))
    if not len(examples):
        return Scored(examples, np.zeros(0))
    rows = rows_for(runtime, model, task, stored, examples)  # its own fields, which the settings may have dropped since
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


def _build(
    day: date,
    releases: list[Release],
    examples: Mapping[Task, Manifest],
    runtime: Runtime,
    params: MonitoringParams,
    _: Output,
) -> Monitoring:
    results = []
    for release in releases:
        for task, model in load_bundle(runtime.lake, release.bundle).models.items():
            if task not in examples or (release.version, task) in params.old_targets:
                continue
            scored = score_day(runtime, model, task, examples[task], release.vertical, day)
            if not len(scored.scores):
                continue
            floor = release.origins[task].auc_floor if task in release.origins else None
            evaluation = Evaluation(
                task, model, scored, params.gates, auc_floor=floor, max_auc_drop=params.max_auc_drop
            )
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
    return Monitoring(results=results)
