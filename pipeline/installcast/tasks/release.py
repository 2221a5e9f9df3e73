"""A person's change to what serves a vertical."""

from typing import Any

from installcast.lake import Project
from installcast.registry import ReleaseLog, VerticalState
from installcast.registry.updates import served_update
from installcast.release.manual import change_manually
from installcast.release.mlflow_mirror import mirror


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
    update = served_update(project.lake, ReleaseLog(project.lake).state(vertical))
    entry = change_manually(project, action, vertical, version, actor, reason, force)
    mirror(project)
    state = (entry.states if entry else ReleaseLog(project.lake).states()).get(vertical, VerticalState())
    return {
        "action": action,
        "vertical": vertical,
        "changed": entry is not None,
        "version": state.champion.version if state.champion else None,
        "held": state.held,
        "update": update.version if update and not state.updates else None,  # the one that this took out
    }
