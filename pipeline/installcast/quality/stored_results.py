"""Stored results, for the command line and the report pages. Nothing here reads a log or runs a check."""

from datetime import date
from typing import Literal

from pydantic import BaseModel

from installcast.lake import ADMITTED, Project
from installcast.quality.admission import awaits_admission, blocking_reasons
from installcast.quality.day_checks import DAY_CHECKS
from installcast.quality.funnel.result import Funnel
from installcast.quality.history_checks import HISTORY_CHECKS
from installcast.quality.overrides import stored_checks
from installcast.quality.results import CheckSummary, Report, read_report
from installcast.schema.days import shift

State = Literal["passed", "warned", "accepted", "blocked"]


class DayQuality(BaseModel, frozen=True):
    day: date
    state: State
    reasons: list[str]  # why it is blocked
    warnings: int
    checks: int
    # `state` is what the checks and overrides ask for. These say what the runs have made of that.
    in_training: bool  # the main log's day has been admitted
    awaits_run: bool


class TrendPoint(BaseModel, frozen=True):
    day: date
    rows: int
    duplicates: int
    quarantined: int
    ctr: float | None = None  # on the main log only, and by day of arrival
    cvr: float | None = None


def checked_days(project: Project) -> list[date]:
    return sorted({day for name in project.settings.sources for day in project.lake.days(DAY_CHECKS.path(name))})


def day_quality(project: Project, day: date) -> DayQuality | None:
    """A day in brief, from manifests alone, with acceptances applied. None if it has not been checked."""
    checks = stored_checks(project, day)
    if not checks:
        return None
    summaries = [check.result(CheckSummary) for check in checks]
    failed = any(summary.blocked for summary in summaries)
    reasons = blocking_reasons(project, day, checks) if failed else []
    warnings = sum(summary.warnings for summary in summaries)
    state: State = "blocked" if reasons else "accepted" if failed else "warned" if warnings else "passed"
    total = sum(summary.checks for summary in summaries)
    admitted = project.lake.manifest(ADMITTED.path(project.settings.main_name), day)
    return DayQuality(
        day=day,
        state=state,
        reasons=reasons,
        warnings=warnings,
        checks=total,
        in_training=admitted is not None and not ADMITTED.result(admitted).blocked,
        awaits_run=awaits_admission(project, day),
    )


def day_results(project: Project, day: date) -> list[Report]:
    """A report for each source and synthesized feature, with blocking failures first and then warnings."""
    parts: dict[str, list[Report]] = {}
    for manifest in stored_checks(project, day):
        report = read_report(project.lake, manifest)
        parts.setdefault(report.name, []).append(report)
    return [
        Report(
            name=name,
            profile=reports[0].profile,
            results=sorted(
                (result for report in reports for result in report.results),
                key=lambda result: (result.passed, not result.passed and result.severity == "warn"),
            ),
        )
        for name, reports in parts.items()
    ]


def stored_funnel(project: Project, first: date, last: date) -> Funnel | None:
    """What became of the conversions that arrived on those days. None where none have been counted."""
    stored = project.lake.between(HISTORY_CHECKS.path("conversions"), first, last)
    reports = (read_report(project.lake, each) for each in stored)
    funnels = [report.funnel for report in reports if report.funnel]
    return Funnel.over_days(funnels) if funnels else None


def trend(project: Project, name: str, day: date, days: int = 14) -> list[TrendPoint]:
    """A source's main counts and rates on the checked days among the `days` that end with `day`."""
    lake, points = project.lake, []
    for stored in lake.between(DAY_CHECKS.path(name), shift(day, 1 - days), day):
        history = lake.manifest(HISTORY_CHECKS.path(name), stored.day)
        rates = dict(HISTORY_CHECKS.result(history)) if history else {}
        points.append(TrendPoint.model_validate({"day": stored.day, **dict(DAY_CHECKS.result(stored)), **rates}))
    return points
