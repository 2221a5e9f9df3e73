"""Watching the champions on traffic that they were not trained on."""

from datetime import date

from installcast.lake import Project
from installcast.release.monitoring import monitor_champions
from installcast.schema.errors import NotReadyError
from installcast.tasks.train import ready_day


def monitor(project: Project, day: date | None = None) -> dict[str, list[str]]:
    """Score `day`, or else the newest that passed its checks."""
    try:
        day = ready_day(project, day)
    except NotReadyError:
        return {"alerts": []}
    return {"alerts": monitor_champions(project, day)}
