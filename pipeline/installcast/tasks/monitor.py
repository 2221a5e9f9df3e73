"""Watching the champions on traffic that they were not trained on."""

from datetime import date

from installcast.lake import Project
from installcast.planner import build
from installcast.planner.models import monitoring_steps, ready_day
from installcast.release.monitoring import champion_alerts
from installcast.schema.errors import NotReadyError


def monitor(project: Project, day: date | None = None) -> dict[str, list[str]]:
    """Score `day`, or else the newest that passed its checks."""
    try:
        day = ready_day(project, day)
    except NotReadyError:
        return {"alerts": []}
    build(project, monitoring_steps(project, day))
    return {"alerts": champion_alerts(project, day)}
