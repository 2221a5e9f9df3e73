"""Putting a vertical's candidate through the gates."""

from datetime import date
from typing import Any

from installcast.lake import Project
from installcast.release.gates import pass_gates
from installcast.tasks.train import candidate


def gate(project: Project, vertical: str, day: date) -> dict[str, Any]:
    record = pass_gates(project, candidate(project, vertical, day))
    tasks = {task: {"outcome": each.outcome, "accepted": record.accepts(task)} for task, each in record.judged.items()}
    return {"version": record.version, "outcome": record.outcome, "reason": record.reason, "tasks": tasks}
