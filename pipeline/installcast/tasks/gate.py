"""Putting a vertical's candidate through the gates."""

from datetime import date

from installcast.lake import Project
from installcast.release.gates import pass_gates
from installcast.tasks.train import candidate


def gate(project: Project, vertical: str, day: date) -> dict[str, str]:
    record = pass_gates(project, candidate(project, vertical, day))
    return {"version": record.version, "outcome": record.outcome, "reason": record.reason}
