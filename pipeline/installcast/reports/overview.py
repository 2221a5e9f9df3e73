"""The first page: four weeks of days by quality, and what serves each vertical. It reads no more as history grows."""

from collections import Counter

from installcast.lake import Project
from installcast.quality import day_quality, overrides
from installcast.registry import ReleaseLog
from installcast.registry.updates import served_update
from installcast.release.alerts import standing_alerts
from installcast.reports.quality import stored_days, trend_charts
from installcast.reports.view import View, day_in_route
from installcast.schema.days import UNDATED, day_key, days_between, shift

_CALENDAR_DAYS = 28


def overview(project: Project, key: str | None = None) -> View:
    """The calendar ends with the week of the day `key`, or else of the newest."""
    stored = stored_days(project)
    last = day_in_route(key) if key else stored[-1] if stored else UNDATED
    sunday = shift(last, 6 - last.weekday())
    calendar = days_between(shift(sunday, 1 - _CALENDAR_DAYS), sunday)
    covered = [day for day in calendar if stored and stored[0] <= day <= stored[-1]]
    days = {day: day_quality(project, day) for day in covered}
    weeks = [calendar[start : start + 7] for start in range(0, _CALENDAR_DAYS, 7)]
    release = ReleaseLog(project.lake).latest()
    content = {
        "weeks": [week for week in weeks if days.keys() & week],
        "days": days,
        "undated": stored == [UNDATED],
        "states": Counter(summary.state if summary else "missing" for summary in days.values()),
        "blocked": [summary for summary in reversed(days.values()) if summary and summary.state == "blocked"],
        "earlier": shift(calendar[0], -1) if stored and stored[0] < calendar[0] else None,
        "later": min(shift(sunday, _CALENDAR_DAYS), stored[-1]) if stored and stored[-1] > sunday else None,
        "charts": trend_charts(project, covered[-1]) if covered else {},
        "verticals": dict(sorted(release.states.items())) if release else {},
        "updates": {name: served_update(project.lake, each) for name, each in release.states.items()}
        if release
        else {},
        "release": release,
        "alerts": standing_alerts(project),
        "overrides": [each for each in overrides(project) if each.first <= sunday and calendar[0] <= each.last],
        "prefix": project.settings.airflow.prefix,
    }
    return View("overview", content, day_key(covered[-1]) if covered else "")
