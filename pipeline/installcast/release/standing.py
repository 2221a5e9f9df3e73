"""What a model is now, and why it does not serve. Commands and pages all say it from here."""

from typing import NamedTuple

from installcast.lake import Project
from installcast.registry import VerticalState
from installcast.release.promotion import decide_release
from installcast.release.records import ModelRecord, model_record
from installcast.schema.roles import DEFAULT_RECIPE, Task

AWAITING_APPROVAL = "it awaits approval"


class Standing(NamedTuple):
    state: str
    why: str | None = None  # it is not the champion


def standing(project: Project, state: VerticalState, record: ModelRecord) -> Standing:
    version = record.version
    if state.is_champion(version):
        return Standing("champion")
    for bucket, each in state.challengers.items():
        if each.release.version == version:
            users = f"{each.share:.1%} of users" if each.share else "in shadow"
            return Standing("challenger", f"it serves the bucket {bucket!r}, {users}")
    if any(each.version == version for each in state.previous):
        return Standing("former champion", "it was replaced, and a rollback can return to it")
    if version in state.withdrawn:
        return Standing("withdrawn", "a person took it out of service")
    if record.outcome == "failed":
        return Standing("rejected", "it failed a gate")
    action, reason, _ = decide_release(project, record, state)
    if action == "kept":
        return Standing("rejected" if version in state.rejected else "not released", reason)
    ready = record.recipe == DEFAULT_RECIPE and record.compared_with == state.champion
    why = AWAITING_APPROVAL if action == "awaiting_approval" else "no run has released it since it passed"
    return Standing("ready to promote" if ready else "not released", why)


def task_records(project: Project, record: ModelRecord) -> dict[Task, ModelRecord | None]:
    """For each task of its release, the record of the model that would serve it: its own, or an earlier champion's."""
    if not record.release.origins:
        return dict.fromkeys(record.candidate.tasks, record)
    return {
        task: record if origin.version == record.version else model_record(project, origin.version)
        for task, origin in sorted(record.release.origins.items())
    }
