"""A day's quality: what failed, observed against expected, sample rows, and the days around it."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

from markupsafe import Markup

from installcast.lake import Project
from installcast.quality import (
    Report,
    Result,
    day_quality,
    day_results,
    likely_cause,
    overrides,
    stored_funnel,
    trend,
)
from installcast.release.alerts import alerts_doubting
from installcast.reports import charts
from installcast.reports.formats import fixed, number, percent
from installcast.reports.view import NoSuchPageError, View, day_in_route
from installcast.schema.days import UNDATED, day_key
from installcast.status.days import stored_days

# Checks that observe a count. The others observe a share of rows or a rate.
_COUNTS = {
    "file_faults",
    "row_cap",
    "lost_rows",
    "never_filled",
    "missing_column",
    "schema",
    "volume",
    "segment_volume",
    "feature_coverage",
}
_STATES = ("blocked", "accepted", "warned", "passed")


@dataclass(frozen=True)
class Row:
    """A result, with its figures written out."""

    source: str
    result: Result
    state: str

    @property
    def write(self) -> Callable[[float | None], str]:
        if self.result.check in _COUNTS:
            return lambda amount: fixed(amount, 0)
        return number if self.result.check.startswith("expect_") else percent

    @property
    def allowed(self) -> str:
        low, high = self.result.low or None, self.result.high
        if high is None:
            return "" if low is None else f"at least {self.write(low)}"
        if not high:
            return "none"
        return f"at most {self.write(high)}" if low is None else f"{self.write(low)} to {self.write(high)}"


def quality(project: Project, key: str | None = None) -> View:
    stored = stored_days(project)
    if not (key or stored):
        return View("quality", {"summary": None})
    day = day_in_route(key) if key else stored[-1]
    summary = day_quality(project, day)
    if summary is None:
        raise NoSuchPageError(f"{day_key(day)} has not been checked; the overview shows the days that have")
    decided, reports = overrides(project, day), day_results(project, day)
    accepted = {failure for override in decided for failure in override.accepts}
    findings = {report.name: _findings(report, accepted) for report in reports}
    failed = [finding for each in findings.values() for finding in each if finding.state != "passed"]
    content = {
        "summary": summary,
        "failed": sorted(failed, key=lambda finding: _STATES.index(finding.state)),
        "sources": [(report, findings[report.name]) for report in reports if report.results],
        "funnel": stored_funnel(project, day, day),
        "cause": likely_cause(project, day, reports),
        "alerts": alerts_doubting(project, day),
        "overrides": overrides(project, day, in_force=False),
        "charts": trend_charts(project, day, marked=day) | _hours_chart(project, reports),
        "earlier": max((each for each in stored if each < day), default=None),
        "later": min((each for each in stored if each > day), default=None),
    }
    return View("quality", content, day_key(day))


def trend_charts(project: Project, day: date, marked: date | None = None) -> dict[str, Markup]:
    """The main log's volume and rates over the two weeks that end with `day`, by caption."""
    name = project.settings.main_name
    points = trend(project, name, day) if day != UNDATED else []
    if not points:
        return {}
    volume = {point.day: point.rows for point in points}
    drawn = {f"{name.capitalize()} a day": charts.by_day(volume, bars=True, marked=marked)}
    for task in project.settings.rate_tasks:
        rates = {point.day: getattr(point, task) for point in points}
        if any(rate is not None for rate in rates.values()):
            drawn[f"{task.upper()}, by day of arrival"] = charts.by_day(rates, percent, marked=marked)
    return drawn


def _findings(report: Report, accepted: set[str]) -> list[Row]:
    def state(result: Result) -> str:
        if result.passed:
            return "passed"
        if result.severity == "warn":
            return "warned"
        return "accepted" if f"{report.name}/{result.key}" in accepted else "blocked"

    return [Row(result.source or report.name, result, state(result)) for result in report.results]


def _hours_chart(project: Project, reports: list[Report]) -> dict[str, Markup]:
    name = project.settings.main_name
    profile = next((report.profile for report in reports if report.name == name), None)
    if profile is None or len(profile.span) < 2:
        return {}
    axes = charts.new_chart(size=charts.SMALL)
    axes.bar(range(24), profile.hours, color=charts.ORANGE, width=0.75)
    axes.set_xticks(range(0, 24, 6), [f"{hour:02d}:00" for hour in range(0, 24, 6)])
    return {"This day by hour, UTC": charts.to_svg(axes)}
