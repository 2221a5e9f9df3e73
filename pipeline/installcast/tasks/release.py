"""A person's change to what serves a vertical."""

from typing import Any

from installcast.lake import Project
from installcast.registry import ReleaseLog, Slot
from installcast.release.by_hand import change_by_hand
from installcast.release.tracking import mirror


def release(
    project: Project,
    action: str,
    vertical: str,
    version: str | None = None,
    *,
    actor: str,
    reason: str,
    force: bool = False,
) -> dict[str, Any]:
    """Approve, promote, roll back or resume. Returns how the vertical then stands."""
    entry = change_by_hand(project, action, vertical, version, actor, reason, force)
    mirror(project)
    slot = (entry.slots if entry else ReleaseLog(project.lake).slots()).get(vertical, Slot())
    return {
        "action": action,
        "vertical": vertical,
        "changed": entry is not None,
        "version": slot.champion.version if slot.champion else None,
        "held": slot.held,
    }
