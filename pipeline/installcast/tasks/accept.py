"""A person's word that a day is right, whatever the checks or the alerts say of it."""

from datetime import date

from installcast import quality
from installcast.lake import Project
from installcast.release.alerts import alerts_through, newest_monitored


def accept(project: Project, day: date, *, actor: str, reason: str, log: str | None = None) -> quality.Override:
    """Accepting a day of an alert accepts the days before it too. An alert is of no one log."""
    alerts = [] if log else alerts_through(project, max(day, newest_monitored(project)))
    since = {alert.key: alert.doubted[0] for alert in alerts if day in alert.doubted}
    return quality.accept(project, day, actor=actor, reason=reason, log=log, alerts=since)
