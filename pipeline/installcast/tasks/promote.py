"""Releasing a vertical's candidate, as the gates and the settings allow."""

from datetime import date

from installcast.lake import Project
from installcast.release.promotion import promote_candidate
from installcast.tasks.gate import run_gates
from installcast.tasks.train import ensure_candidate


def promote(project: Project, vertical: str, day: date) -> dict[str, str]:
    record = run_gates(project, ensure_candidate(project, vertical, day))
    action, reason = promote_candidate(project, record)
    return {"action": action, "version": record.version, "reason": reason}
