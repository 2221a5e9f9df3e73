"""The step that scores a day's traffic with the champions that were trained before it, and checks new campaigns."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from functools import partial

import numpy as np

from installcast.datasets import Examples, load_examples, model_inputs
from installcast.lake import ADMITTED, Manifest, Output, Project, Runtime, Step
from installcast.model import Field, Model, is_intact, load_bundle, verify_bundle
from installcast.registry import Release, ReleaseLog
from installcast.release.alerts import (
    alerts_through,
    campaigns_accepted_through,
    left_out_days,
    newest_monitored,
    shift_start,
    standing_alerts,
)
from installcast.release.gates import MONITORING_GATES, Evaluation, apply_gates
from installcast.release.new_campaigns import new_campaigns
from installcast.release.records import MONITORING, Monitoring, MonitoringParams, MonitoringResult
from installcast.release.scoring import MOST_ROWS_SCORED, Scored, rows_for
from installcast.release.served_scores import check_served_scores
from installcast.release.targets import target_change
from installcast.schema.days import UNDATED, day_key, shift
from installcast.schema.errors import DamagedError
from installcast.schema.roles import Task


def monitoring_step(project: Project, day: date, examples: Mapping[Task, Manifest]) -> Step:
    releases, earlier = _champions_before(project, day), alerts_through(project, shift(day, -1))
    params = MonitoringParams(
        champions=[release.bundle for release in releases],
        gates=project.settings.release.gates,
        max_auc_drop=project.settings.release.max_auc_drop,
        old_targets=[(release.version, task) for release in releases for task in _target_changes(project, release)],
        shifts=[
            (release.vertical, task, since)
            for release in releases
            for task in examples
            if (since := shift_start(earlier, release.vertical, task))
        ],
        campaign_fields=_campaign_fields(project),
        campaigns_accepted_through=campaigns_accepted_through(project, day),
    )
    return MONITORING.step(project, [], day, params, examples.values(), partial(_build, day, releases, examples))


def days_to_monitor(project: Project, day: date) -> list[date]:
    """`day`, the few just before it that no run scored, and those still in doubt, whose files may have been mended."""
    if day == UNDATED:
        return []
    lake, settings, days = project.lake, project.settings, {day}
    recent = lake.between(ADMITTED.path(settings.main_name), shift(day, 1 - settings.release.shift_days), day)
    unscored = (each.day for each in recent if each.files.get("events"))
    days |= {
        each for each in unscored if not lake.manifest(MONITORING.path(), each) and _champions_before(project, each)
    }
    for doubted in {each for task in settings.tasks for each in left_out_days(project, task, day)}:
        stored, at_hand = lake.manifest(MONITORING.path(), doubted), _champions_before(project, doubted)
        # The release log forgets old champions, and then the result stands.
        if stored and set(MONITORING.params(stored).champions) <= {release.bundle for release in at_hand}:
            days.add(doubted)
    return sorted(days)


def champion_alerts(project: Project, day: date | None = None) -> list[str]:
    """One for each model in service that cannot be read or predicts an old target, and the standing alerts."""
    damaged = [
        f"{vertical}: champion {champion.version} cannot be read: {damage}"
        for vertical, champion in ReleaseLog(project.lake).champions().items()
        if (damage := _damage(project, champion))
    ]
    return [
        *damaged,
        *alerts_that_hold_nothing(project, day),
        *(each.describe() for each in standing_alerts(project, day)),
    ]


def alerts_that_hold_nothing(project: Project, day: date | None = None) -> list[str]:
    """Champions that predict an old target, and served scores that differ from the models'."""
    old_targets = [
        f"{vertical}: champion {champion.version} still predicts the old {task.upper()} target"
        f" ({change}), and that model is not monitored; `installcast promote` replaces it"
        for vertical, champion in ReleaseLog(project.lake).champions().items()
        for task, change in _target_changes(project, champion).items()
    ]
    monitored = project.lake.manifest(MONITORING.path(), day or newest_monitored(project))
    served = MONITORING.result(monitored).served_scores if monitored else []
    return old_targets + [each.describe() for each in served if each.outcome == "failed"]


def left_out_notes(project: Project, day: date) -> list[str]:
    return [
        f"{day_key(each)} is left out of {task.upper()} training after an alert;"
        f" if its logs are right, `installcast accept CONFIG --day {day_key(each)} --reason TEXT`"
        for task in project.settings.tasks
        for each in left_out_days(project, task, day)
        if each in left_out_days(project, task, shift(day, 1))  # unless `day` has shown it to be part of a shift
    ]


def score_day(runtime: Runtime, model: Model, task: Task, stored: Manifest, vertical: str, day: date) -> Scored:
    """The model's scores of all users' rows of `day`, among the stored examples."""
    return _score(runtime, model, task, stored, load_examples(runtime.lake, stored, vertical), day)


def _score(runtime: Runtime, model: Model, task: Task, stored: Manifest, examples: Examples, day: date) -> Scored:
    examples = _as_read_by(runtime, model, task, stored, examples.take(examples.days == np.datetime64(day)))
    return Scored(examples, model.predict(examples.rows) if len(examples) else np.zeros(0))


def _as_read_by(runtime: Runtime, model: Model, task: Task, stored: Manifest, examples: Examples) -> Examples:
    """With the model's own fields, which the settings may have dropped since."""
    return replace(examples, rows=rows_for(runtime, model, task, stored, examples)) if len(examples) else examples


def _sample_of_days(examples: Examples, first: date, end: date) -> Examples:
    within = (np.datetime64(first) <= examples.days) & (examples.days < np.datetime64(end))
    return examples.take(np.flatnonzero(within)[:MOST_ROWS_SCORED])


def _champions_before(project: Project, day: date) -> list[Release]:
    releases = []
    for _, state in sorted(ReleaseLog(project.lake).states().items()):
        # Once `day` has been trained on, it is still the champion before that one which met its traffic unseen.
        release = next((each for each in (state.champion, *state.previous) if each and each.day < day), None)
        if release and is_intact(project.lake, release.bundle):
            releases.append(release)
    return releases


def _campaign_fields(project: Project) -> list[Field]:
    """The field with the role, or else each of the ad's that could be an id."""
    fields = [each for each in model_inputs(project).fields if not (each.numeric or each.is_list or each.is_learnt)]
    named = [each for each in fields if each.column == project.settings.role_column("campaign")]
    return named or [each for each in fields if each.side == "demand"]


def _target_changes(project: Project, release: Release) -> dict[Task, str]:
    origins = ((task, origin) for task, origin in release.origins.items() if task in project.settings.tasks)
    return {task: change for task, origin in origins if (change := target_change(project, task, origin))}


def _damage(project: Project, release: Release) -> str | None:
    try:
        verify_bundle(project.lake, release.bundle)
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
    results, served, shifts = [], [], {(vertical, task): since for vertical, task, since in params.shifts}
    for release in releases:
        for task, model in load_bundle(runtime.lake, release.bundle).models.items():
            if task not in examples or (release.version, task) in params.old_targets:
                continue
            stored = examples[task]
            window = load_examples(runtime.lake, stored, release.vertical)
            scored = _score(runtime, model, task, stored, window, day)
            if not len(scored.scores):
                continue
            logged = window.rows.filter(window.days == np.datetime64(day))
            served.append(check_served_scores(release.version, task, model, logged, scored.examples.rows))
            since, read = shifts.get((release.vertical, task)), partial(_as_read_by, runtime, model, task, stored)
            before = read(_sample_of_days(window, date.min, day))
            evaluation = Evaluation(
                task,
                model,
                scored,
                params.gates,
                auc_floor=release.origins[task].auc_floor if task in release.origins else None,
                max_auc_drop=params.max_auc_drop,
                earlier=read(_sample_of_days(window, since, day)) if since else before,
                window=before,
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
    given = params.campaign_fields, params.gates, params.campaigns_accepted_through
    rates = {task: stored for task, stored in examples.items() if task != "value"}  # a new app may sell nothing
    launched = (new_campaigns(task, load_examples(runtime.lake, stored), *given) for task, stored in rates.items())
    return Monitoring(
        results=results,
        new_campaigns=[each for each in launched if each],
        served_scores=[each for each in served if each],
    )
