"""A person's word on the data: accepting a day, excluding rows, or withdrawing an earlier override."""

from datetime import date
from typing import Any

from installcast import quality
from installcast.lake import Project
from installcast.release.alerts import alerts_doubting
from installcast.schema.days import day_key, days_between, parse_day
from installcast.schema.errors import InputError

_DAYS_LISTED = 400


def accept(
    project: Project, day: date, *, actor: str, reason: str, log: str | None = None, request: str | None = None
) -> quality.Override:
    """Accepting a day of an alert accepts the days before it too. An alert is of no one log."""
    since = {} if log else {alert.key: alert.doubted[0] for alert in alerts_doubting(project, day)}
    return quality.accept(project, day, actor=actor, reason=reason, log=log, alerts=since, request=request)


def override(
    project: Project,
    action: str,
    *,
    actor: str,
    reason: str,
    day: date | None = None,
    last_day: str | None = None,
    log: str | None = None,
    where: str | None = None,
    number: int | None = None,
    request: str | None = None,
) -> dict[str, Any]:
    """Record what a form or a command asks. A `request` with the same id as an earlier one records nothing."""
    who: dict[str, Any] = {"actor": actor, "reason": reason, "request": request}
    earlier = (each for each in quality.overrides(project, in_force=False) if request and each.request == request)
    if entry := next(earlier, None):
        done = f"Override {entry.number} was recorded by an earlier try."
    elif action == "accept" and day:
        entry = accept(project, day, log=log, **who)
        done = f"Override {entry.number} accepts {entry.subject} on {day_key(day)}."
    elif action == "exclude" and day and where:
        entry, matches = quality.exclude(project, day, parse_day(last_day) if last_day else day, where, log=log, **who)
        done = f"Override {entry.number} excludes {matches:,} of the {entry.log} rows stored so far."
    elif action == "withdraw" and number is not None:
        entry = quality.withdraw(project, number, **who)
        done = f"Override {number} is withdrawn."
    else:
        raise InputError("`accept` needs a day, `exclude` a day and a condition, and `withdraw` an override's number")
    last = min(entry.last, max(quality.checked_days(project), default=entry.last))
    days = [day_key(each) for each in days_between(entry.first, max(entry.first, last))[-_DAYS_LISTED:]]
    return {"number": entry.number, "days": days, "summary": f"{done} It takes effect in the next run."}
