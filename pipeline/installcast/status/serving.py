"""What serves, and findings on it: damaged or missing champions, alerts, holds, and candidates that wait."""

from collections.abc import Iterator
from datetime import date
from itertools import chain
from typing import Any

from installcast.datasets import EXAMPLES, training_day
from installcast.lake import Project
from installcast.model import verify_bundle
from installcast.model.candidate import CANDIDATES
from installcast.registry import ReleaseLog, VerticalState
from installcast.registry.updates import served_update
from installcast.release.alerts import standing_alerts
from installcast.release.monitoring import alerts_that_hold_nothing
from installcast.release.records import ModelRecord, model_record, version_of
from installcast.release.standing import AWAITING_APPROVAL, standing
from installcast.schema.days import day_key
from installcast.schema.errors import DamagedError
from installcast.schema.hashing import safe_name
from installcast.schema.roles import DEFAULT_RECIPE, GLOBAL
from installcast.status.days import rerun_action
from installcast.status.finding import Finding

# A candidate often lacks evidence on one day. A champion that is this far behind the logs is worth a look.
_DAYS_BEHIND = 3


def champions(project: Project) -> list[dict[str, Any]]:
    log = ReleaseLog(project.lake)
    since = log.serving_since()
    return [
        {
            "vertical": vertical,
            "version": release.version,
            "day": day_key(release.day),
            "provisional": release.provisional,
            "since": since[vertical].isoformat(timespec="seconds"),
        }
        for vertical, release in log.champions().items()
    ]


def serving_problems(project: Project, day: date | None = None) -> list[str]:
    """Why `predict` would refuse rows like those of the training window that ends on `day`, despite the champions."""
    damaged = [f"{each.subject}: {each.detail}. {each.action}" for each in _damaged(project)]
    return damaged + [each.detail for each in _unserved(project, day)]


def serving_findings(project: Project, day: date | None = None) -> Iterator[Finding]:
    states, ready = ReleaseLog(project.lake).states(), training_day(project, day)
    yield from _damaged(project)
    yield from _unserved(project, day)
    yield from _alerts(project, day)
    if not any(state.champion for state in states.values()):
        yield _no_champion(project, _newest_record(project, GLOBAL, ready))
    for vertical in sorted({GLOBAL, *states, *_verticals(project, day or date.max)}):
        yield from _releases(project, vertical, states.get(vertical, VerticalState()), ready)


def _damaged(project: Project) -> Iterator[Finding]:
    for vertical, state in sorted(ReleaseLog(project.lake).states().items()):
        if (champion := state.champion) is None:
            continue
        try:
            verify_bundle(project.lake, champion.bundle)
            if update := served_update(project.lake, state):
                verify_bundle(project.lake, update.corrections)
        except DamagedError as error:
            yield Finding(
                level="error",
                title="A champion is damaged",
                subject=vertical,
                detail=f"champion {champion.version} cannot be read: {error}",
                action="Restore the file or roll back; otherwise the next accepted candidate replaces it",
                page=f"model/{champion.version}",
            )


def _unserved(project: Project, day: date | None) -> Iterator[Finding]:
    champions = ReleaseLog(project.lake).champions()
    tasks = {vertical: set(champion.origins) for vertical, champion in champions.items()}
    for vertical in sorted(_verticals(project, day or date.max)):
        rows = "rows that name no vertical" if vertical == GLOBAL else vertical
        for task in sorted({*chain(*tasks.values())} - {*tasks.get(vertical, ()), *tasks.get(GLOBAL, ())}):
            yield Finding(
                level="error",
                title="A task has no model",
                subject=vertical,
                detail=f"no {task.upper()} model serves {rows}: the global champion is missing, or has none",
                action="`installcast models CONFIG` says why",
                page="models",
            )


def _alerts(project: Project, day: date | None) -> Iterator[Finding]:
    for alert in standing_alerts(project, day):
        yield Finding(
            level="error",
            title="A champion is doing badly on new traffic" if alert.version else "New campaigns lack their outcomes",
            subject=f"{alert.task.upper()} of {alert.vertical}",
            detail=f"on {day_key(alert.days[-1])}, {'; '.join(each.reason for each in alert.findings)}",
            action=alert.consequence,
            page=f"quality/{day_key(alert.days[-1])}",
        )
    for text in alerts_that_hold_nothing(project, day):
        title, action = "What serves differs from the settings or the logs", "See the champion's page"
        yield Finding(level="error", title=title, subject="champion", detail=text, action=action, page="models")


def _no_champion(project: Project, record: ModelRecord | None) -> Finding:
    why = record and standing(project, VerticalState(), record).why
    return Finding(
        level="error",
        title="There is no champion yet",
        subject=GLOBAL,
        detail=f"{record.version} does not serve: {why}" if record else "no candidate has been through the gates",
        action="`installcast models CONFIG` says more" if record else f"To train one, {rerun_action(project)}",
        page=f"model/{record.version}" if record else None,
    )


def _releases(project: Project, vertical: str, state: VerticalState, ready: date | None) -> Iterator[Finding]:
    record, champion = _newest_record(project, vertical, ready), state.champion
    now = standing(project, state, record) if record else None
    release_dag = f"`{project.settings.airflow.prefix}_release`"

    def warning(title: str, detail: str, action: str) -> Finding:
        page = f"model/{record.version}" if record else "models"
        return Finding(level="warning", title=title, subject=vertical, detail=detail, action=action, page=page)

    if state.held:
        action = f"When the cause is mended, choose `resume` in {release_dag}, or use `installcast resume CONFIG`"
        yield warning("Promotion is held after a rollback", "no candidate replaces the champion", action)
    elif record and now and now.why == AWAITING_APPROVAL:
        action = f"Answer under Required Actions in Airflow, or choose `approve` or `reject` in {release_dag}"
        yield warning("A candidate awaits approval", record.version, action)
    elif champion and record and now and now.state == "rejected" and record.outcome == "failed":
        yield warning("The newest candidate failed a gate", record.reason, "The champion serves on; see the gate")
    elif champion and ready and (ready - champion.day).days >= _DAYS_BEHIND and not (now and now.state == "challenger"):
        why = now.why if now and now.why else "no later candidate has been trained"
        detail = f"it is trained through {champion.day}, and the logs reach {ready}: {why}"
        yield warning("A champion is behind the logs", detail, f"See its newest candidate, or {rerun_action(project)}")


def _newest_record(project: Project, vertical: str, day: date | None) -> ModelRecord | None:
    candidate = project.lake.as_of(CANDIDATES.path(DEFAULT_RECIPE, safe_name(vertical)), day) if day else None
    return model_record(project, version_of(candidate)) if candidate else None


def _verticals(project: Project, day: date) -> set[str]:
    """Those in the examples, with `global` where some rows name none."""
    verticals = set()
    for task in project.settings.tasks:
        if examples := project.lake.as_of(EXAMPLES.path(project.recipe, task), day):
            rows = {vertical: counts.rows for vertical, counts in EXAMPLES.result(examples).verticals.items()}
            pooled = rows.pop(GLOBAL)
            verticals |= {*rows, GLOBAL} if pooled > sum(rows.values()) else {*rows}
    return verticals
