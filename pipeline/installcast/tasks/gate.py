"""Putting a vertical's candidate through the gates."""

from datetime import date
from typing import Any

from installcast.lake import Manifest, Project
from installcast.planner import build
from installcast.planner.models import gate_steps
from installcast.release.records import GATES, ModelRecord
from installcast.tasks.train import ensure_candidate


def run_gates(project: Project, candidate: Manifest) -> ModelRecord:
    """The candidate's record, made now unless it is fresh."""
    return GATES.result(build(project, gate_steps(project, candidate))[-1])


def gate(project: Project, vertical: str, day: date) -> dict[str, Any]:
    record = run_gates(project, ensure_candidate(project, vertical, day))
    tasks = {
        task: {"outcome": each.outcome, "accepted": record.accepts(task)} for task, each in record.task_results.items()
    }
    return {"version": record.version, "outcome": record.outcome, "reason": record.reason, "tasks": tasks}
