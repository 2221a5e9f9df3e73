"""Watching the champions on traffic that they were not trained on."""

from datetime import date

from installcast.lake import Project
from installcast.planner.models import ready_day
from installcast.release.monitoring import champion_alerts, monitoring_step
from installcast.release.records import MONITORING
from installcast.schema.errors import NotReadyError
from installcast.tasks.train import ensure_examples


def monitor(project: Project, day: date | None = None) -> dict[str, list[str]]:
    """Score `day`, or else the newest that passed its checks."""
    try:
        day = ready_day(project, day)
    except NotReadyError:
        return {"alerts": []}
    step = monitoring_step(project, day, ensure_examples(project, day))
    return {"alerts": champion_alerts(project, MONITORING.result(project.lake.ensure(step)).results if step else [])}
