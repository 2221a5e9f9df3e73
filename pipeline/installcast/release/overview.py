"""What serves, the newest models and the history of changes, as JSON."""

from collections.abc import Iterator
from typing import Any

from installcast.lake import Project
from installcast.registry import ReleaseLog, VerticalState
from installcast.registry.updates import served_update
from installcast.release.records import ModelRecord, model_records
from installcast.release.standing import standing
from installcast.schema.days import day_key
from installcast.schema.errors import InputError, suggest


def overview(project: Project, vertical: str | None, limit: int) -> dict[str, list[dict[str, Any]]]:
    log = ReleaseLog(project.lake)
    states, records = log.states(), model_records(project, vertical, limit)
    if vertical is not None and not records and vertical not in states:
        raise InputError(f"vertical {vertical!r} has no models; {suggest(vertical, states)}")
    history = [entry for entry in reversed(log.history()) if vertical in (None, entry.vertical)]
    return {
        "serving": [row for name in sorted(states) if vertical in (None, name) for row in _serving(states[name])],
        "updates": [each for each in served_updates(project) if vertical in (None, each["vertical"])],
        "models": [_model(project, states.get(record.vertical, VerticalState()), record) for record in records],
        "history": [
            entry.model_dump(exclude={"format", "states", "others", "request"})
            | {"time": entry.time.isoformat(timespec="seconds")}
            for entry in history[:limit]
        ],
    }


def served_updates(project: Project) -> list[dict[str, Any]]:
    """The hourly update that corrects each champion, where one does."""
    states = ReleaseLog(project.lake).states()
    return [
        {
            "vertical": vertical,
            "version": update.version,
            "hour": update.hour,
            "tasks": [result.task for result in update.results if result.outcome == "passed"],
        }
        for vertical in sorted(states)
        if (update := served_update(project.lake, states[vertical]))
    ]


def _serving(state: VerticalState) -> Iterator[dict[str, Any]]:
    buckets = {bucket: (each.release, each.share) for bucket, each in state.challengers.items()}
    if state.champion:
        buckets = {"control": (state.champion, round(1 - sum(share for _, share in buckets.values()), 9))} | buckets
    for bucket, (release, share) in buckets.items():
        named = release.model_dump(include={"vertical", "version", "provisional"})
        yield named | {"bucket": bucket, "share": share, "held": state.held}


def _model(project: Project, state: VerticalState, record: ModelRecord) -> dict[str, Any]:
    now = standing(project, state, record)
    named = record.model_dump(include={"version", "vertical", "recipe", "outcome", "reason"})
    return named | {"day": day_key(record.day), "state": now.state, "state_reason": now.why}
