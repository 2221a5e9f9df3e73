"""The first page: what needs attention, four weeks of days by quality, and what serves each vertical."""

from installcast.lake import Project
from installcast.quality import day_quality, overrides
from installcast.registry import ReleaseLog
from installcast.registry.updates import served_update
from installcast.reports.quality import trend_charts
from installcast.reports.view import View, day_in_route
from installcast.schema.days import UNDATED, day_key, days_between, shift
from installcast.status.days import stored_days
from installcast.status.findings import findings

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
    log, found = ReleaseLog(project.lake), findings(project)
    release = log.latest()
    states = dict(sorted(release.states.items())) if release else {}
    content = {
        "findings": [
            [each for each in found if each.title == title] for title in dict.fromkeys(each.title for each in found)
        ],
        "is_new": not (stored or states) and len(found) == 1,
        "weeks": [week for week in weeks if days.keys() & week],
        "days": days,
        "undated": stored == [UNDATED],
        "earlier": shift(calendar[0], -1) if stored and stored[0] < calendar[0] else None,
        "later": min(shift(sunday, _CALENDAR_DAYS), stored[-1]) if stored and stored[-1] > sunday else None,
        "charts": trend_charts(project, covered[-1]) if covered else {},
        "verticals": states,
        "since": log.serving_since(),
        "updates": {name: served_update(project.lake, each) for name, each in states.items()},
        "troubled": {each.subject for each in found if each.level == "error"},
        "release": release,
        "overrides": [
            each for each in overrides(project, in_force=False) if each.first <= sunday and calendar[0] <= each.last
        ],
    }
    return View("overview", content, day_key(covered[-1]) if covered else "")
