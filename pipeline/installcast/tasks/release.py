"""A person's change to what serves a vertical."""

from typing import Any

from installcast.lake import Project
from installcast.registry import ReleaseLog
from installcast.registry.updates import served_update
from installcast.release.manual import change_manually, named_record
from installcast.release.mlflow_mirror import mirror
from installcast.release.standing import AWAITING_APPROVAL, standing
from installcast.schema.errors import NotReadyError


def release(
    project: Project,
    action: str,
    vertical: str,
    version: str | None = None,
    *,
    actor: str,
    reason: str,
    force: bool = False,
    request: str | None = None,
) -> dict[str, Any]:
    """Returns how the vertical then stands. A `request` with the same id as an earlier one does nothing."""
    log = ReleaseLog(project.lake)
    before = log.state(vertical)
    update = served_update(project.lake, before)
    entry = change_manually(project, action, vertical, version, actor, reason, force, request)
    mirror(project)
    state = entry.states[vertical] if entry else log.state(vertical)
    changed, champion = entry is not None and state != before, state.champion.version if state.champion else None
    taken_out = update.version if update and not state.updates else None
    lines = [
        not changed and "Nothing changed.",
        entry and action == "reject" and f"{entry.version} is rejected.",
        taken_out and f"The hourly update {taken_out} no longer serves.",
        f"The champion of {vertical} is {champion}." if champion else f"{vertical} has no champion.",
        state.held and "It is held until `installcast resume`.",
    ]
    return {
        "action": action,
        "vertical": vertical,
        "changed": changed,
        "version": champion,
        "held": state.held,
        "update": taken_out,
        "summary": " ".join(line for line in lines if isinstance(line, str)),
    }


def approval_question(project: Project, version: str) -> dict[str, Any]:
    """The candidate beside the champion, for the person who is asked."""
    record = named_record(project, version)
    state = ReleaseLog(project.lake).state(record.vertical)
    now = standing(project, state, record)
    if now.why != AWAITING_APPROVAL:
        raise NotReadyError(f"{version} no longer awaits approval: {now.why or 'it is the champion'}")
    figures = [
        {"task": task, "model": name, **metrics.model_dump(include={"auc", "log_loss", "bias", "rows"})}
        for task, result in record.task_results.items()
        for name, metrics in result.metrics.items()
    ]
    return {
        "vertical": record.vertical,
        "champion": state.champion.version if state.champion else None,
        "reason": record.reason,
        "figures": figures,
        "left_out": [task for task in record.task_results if not record.accepts(task)],
    }
