"""Findings on the logs: late, missing or blocked days and tables, and overrides that no run has applied."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta

from installcast.lake import ADMITTED, EVENTS, Project
from installcast.quality import DAY_CHECKS, DayQuality, day_quality, day_results, likely_cause, overrides
from installcast.quality.causes import absent_logs
from installcast.schema.days import UNDATED, day_key, days_between, shift
from installcast.status.finding import Finding

# Outcomes of the last hours arrive after midnight. A day with more than this share of a day's has its own traffic.
_LATE_OUTCOMES = 0.25


def stored_days(project: Project) -> list[date]:
    """The days on which the main log has been checked."""
    days = project.lake.days(DAY_CHECKS.path(project.settings.main_name))
    return [day for day in days if day != UNDATED] or days


def day_findings(project: Project, until: date | None = None) -> Iterator[Finding]:
    """Of the training window, since older days bear on no model."""
    yield from _tables(project, until or date.max)
    stored = [day for day in stored_days(project) if day <= (until or date.max)]
    if not stored:
        return
    newest = stored[-1]
    if newest != UNDATED and not until:
        yield from _late(project, newest)
        yield from _outcomes_alone(project, newest)
    first = max(stored[0], shift(newest, 1 - project.settings.training.window_days))
    decided = overrides(project, in_force=False)
    for day in reversed(days_between(first, newest)):
        summary = day_quality(project, day) if day in stored else None
        if summary and summary.awaits_run and any(each.first <= day <= each.last for each in decided):
            yield _awaiting_run(project, summary)
        if summary and (summary.reasons or (day == newest and summary.state == "warned")):
            yield _failed_checks(project, summary, day == newest)
        elif absent := absent_logs(project, day) or ([] if summary else [project.settings.main_name]):
            yield _missing(project, day, f"there are no {' or '.join(absent)}")


def rerun_action(project: Project) -> str:
    return f"trigger `{project.settings.airflow.prefix}_ingest`, or use `installcast run CONFIG`"


def _late(project: Project, newest: date) -> Iterator[Finding]:
    now = datetime.now(UTC)
    if newest < shift((now - timedelta(hours=project.settings.airflow.wait_hours)).date(), -1):
        yield Finding(
            level="warning",
            title="No new logs have been read",
            subject=project.settings.main_name,
            detail=f"the newest day is {newest}, {(now.date() - newest).days:,} days ago",
            action=f"If later files should be there, see that they are delivered, and {rerun_action(project)}",
        )


def _outcomes_alone(project: Project, newest: date) -> Iterator[Finding]:
    """Clicks of days after the newest impressions."""
    lake, clicks = project.lake, EVENTS.path("clicks")
    usual = lake.as_of(clicks, newest)
    for day in (
        day for day in lake.days(clicks) if day > newest and not lake.manifest(EVENTS.path("impressions"), day)
    ):
        rows = EVENTS.result(stored).rows if (stored := lake.manifest(clicks, day)) else 0
        if project.settings.logs.impressions and usual and rows > _LATE_OUTCOMES * EVENTS.result(usual).rows:
            yield _missing(project, day, f"there are {rows:,} clicks but no impressions")


def _missing(project: Project, day: date, detail: str) -> Finding:
    action = f"Have them delivered, and {rerun_action(project)}"
    return Finding(level="warning", title="Logs are missing", subject=day_key(day), detail=detail, action=action)


def _awaiting_run(project: Project, summary: DayQuality) -> Finding:
    return Finding(
        level="warning",
        title="An override has not been applied yet",
        subject=day_key(summary.day),
        detail=f"until the next run, the day is {'used as it was' if summary.in_training else 'kept out of training'}",
        action=f"Wait for the next run, or {rerun_action(project)}",
        page=f"quality/{day_key(summary.day)}",
    )


def _failed_checks(project: Project, summary: DayQuality, is_newest: bool) -> Finding:
    cause = likely_cause(project, summary.day, day_results(project, summary.day))
    assert cause is not None
    title = "The newest day is blocked" if is_newest else "Earlier days are blocked"
    mend = f"{cause.action}, and {rerun_action(project)}. If the data is right, accept the day"
    return Finding(
        level="error" if is_newest and summary.reasons else "warning",
        title=title if summary.reasons else "The newest day has warnings",
        subject=day_key(summary.day),
        detail=f"{cause.text} ({summary.reasons[0]})" if summary.reasons else cause.text,
        action=mend if summary.reasons else cause.action,
        page=f"quality/{day_key(summary.day)}",
    )


def _tables(project: Project, until: date) -> Iterator[Finding]:
    for table in project.settings.tables.named:
        newest = project.lake.as_of(ADMITTED.path(table), until)
        if newest and (reasons := ADMITTED.result(newest).reasons):
            earlier = project.lake.newest_holding(ADMITTED.path(table), "events", until)
            effect = f"its copy of {earlier.key} stands in" if earlier else "no model can be trained"
            yield Finding(
                level="warning" if earlier else "error",
                title="A table's newest copy is blocked" if earlier else "A table is blocked, and with it every day",
                subject=table,
                detail=f"{reasons[0]}; {effect}",
                action=f"Correct its file, and {rerun_action(project)}",
                page=f"quality/{newest.key}",
            )
