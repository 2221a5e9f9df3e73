"""Putting a vertical's candidate through the gates."""

from datetime import date
from typing import Any

from installcast.lake import Project
from installcast.release.gates_step import run_gates
from installcast.tasks.train import candidate


def gate(project: Project, vertical: str, day: date) -> dict[str, Any]:
    record = run_gates(project, candidate(project, vertical, day))
    tasks = {
        task: {"outcome": each.outcome, "accepted": record.accepts(task)} for task, each in record.task_results.items()
    }
    return {"version": record.version, "outcome": record.outcome, "reason": record.reason, "tasks": tasks}
