"""Releasing a vertical's candidate, as its verdicts and the settings allow."""

from datetime import date

from installcast.lake import Project
from installcast.release.gates import pass_gates
from installcast.release.promotion import promote_candidate
from installcast.release.tracking import mirror
from installcast.tasks.train import candidate


def promote(project: Project, vertical: str, day: date) -> dict[str, str]:
    record = pass_gates(project, candidate(project, vertical, day))
    action, reason = promote_candidate(project, record)
    mirror(project)
    return {"action": action, "version": record.version, "reason": reason}
