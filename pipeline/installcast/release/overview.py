"""What serves, the newest models and the history of changes, as JSON."""

from collections.abc import Iterator
from typing import Any

from installcast.lake import Project
from installcast.registry import ReleaseLog, Slot
from installcast.release.promotion import obstacle
from installcast.release.records import ModelRecord, model_records
from installcast.schema.days import day_key
from installcast.schema.errors import InputError, suggest
from installcast.schema.roles import DEFAULT_RECIPE


def overview(project: Project, vertical: str | None, limit: int) -> dict[str, list[dict[str, Any]]]:
    log = ReleaseLog(project.lake)
    slots, records = log.slots(), model_records(project, vertical, limit)
    if vertical is not None and not records and vertical not in slots:
        raise InputError(f"vertical {vertical!r} has no models; {suggest(vertical, slots)}")
    history = [entry for entry in reversed(log.history()) if vertical in (None, entry.vertical)]
    return {
        "serving": [row for name in sorted(slots) if vertical in (None, name) for row in _serving(slots[name])],
        "models": [
            record.model_dump(include={"version", "vertical", "recipe", "outcome", "reason"})
            | {"day": day_key(record.day), "state": _state(slots.get(record.vertical, Slot()), record)}
            for record in records
        ],
        "history": [
            entry.model_dump(exclude={"format", "slots"}) | {"time": entry.time.isoformat(timespec="seconds")}
            for entry in history[:limit]
        ],
    }


def _serving(slot: Slot) -> Iterator[dict[str, Any]]:
    buckets = {bucket: (each.release, each.share) for bucket, each in slot.challengers.items()}
    if slot.champion:
        buckets = {"control": (slot.champion, round(1 - sum(share for _, share in buckets.values()), 9))} | buckets
    for bucket, (release, share) in buckets.items():
        named = release.model_dump(include={"vertical", "version", "provisional"})
        yield named | {"bucket": bucket, "share": share, "held": slot.held}


def _state(slot: Slot, record: ModelRecord) -> str:
    if slot.champion and slot.champion.version == record.version:
        return "champion"
    if any(each.release.version == record.version for each in slot.challengers.values()):
        return "challenger"
    if record.version in slot.withdrawn:
        return "withdrawn"
    if any(each.version == record.version for each in slot.previous):
        return "former champion"
    if record.outcome == "failed":
        return "rejected"
    waiting = record.recipe == DEFAULT_RECIPE and record.compared_with == slot.champion and not obstacle(slot, record)
    return "ready to promote" if waiting else "not released"
