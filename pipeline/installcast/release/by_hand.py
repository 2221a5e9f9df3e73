"""The changes that people make: approve, promote, roll back and resume."""

from collections.abc import Callable

from installcast.lake import Project
from installcast.model import load_bundle
from installcast.registry import Release, ReleaseEntry, ReleaseLog, Slot
from installcast.release.promotion import REMEMBERED, crowned, obstacle
from installcast.release.records import GATES_KIND, ModelRecord, model_record, model_records
from installcast.schema.errors import InputError, suggest
from installcast.schema.roles import DEFAULT_RECIPE

ACTIONS = ("approve", "promote", "rollback", "resume")
_NEWEST_RECORDS = 30

Change = Callable[[Slot], Slot]


def change_by_hand(
    project: Project, action: str, vertical: str, version: str | None, actor: str, reason: str, force: bool = False
) -> ReleaseEntry | None:
    """Returns the log's new entry, or None where things already stand as asked."""
    if action not in ACTIONS:
        raise InputError(f"no action {action!r}; {suggest(action, ACTIONS)}")
    if not reason.strip():
        raise InputError("give a reason, for the history")
    log = ReleaseLog(project.lake)
    slot = log.slots().get(vertical, Slot())
    if slot == Slot() and not model_records(project, vertical, limit=1):
        known = {record.vertical for record in model_records(project, limit=_NEWEST_RECORDS)} | log.slots().keys()
        raise InputError(f"vertical {vertical!r} has no models; {suggest(vertical, known)}")

    change: Change = _resume
    if action == "rollback":
        release = _rollback_target(slot, vertical, version)
        change = _rollback(release)
    elif action != "resume":
        record = _record(project, vertical, version)
        release = record.release
        change = _approve(record) if action == "approve" else _promote(record, force)
    if action != "resume":
        load_bundle(project.lake, release.bundle)
    version = None if action == "resume" else release.version
    return log.change(vertical, change, action=action, version=version, actor=actor, reason=reason)


def named_record(project: Project, version: str) -> ModelRecord:
    if record := model_record(project, version):
        return record
    raise InputError(f"no model {version!r}; {suggest(version, project.lake.keys(GATES_KIND))}")


def _record(project: Project, vertical: str, version: str | None) -> ModelRecord:
    """The named version, or else the newest that the gates accepted."""
    if version:
        record = named_record(project, version)
        if record.vertical != vertical:
            raise InputError(f"{version} is a model of {record.vertical!r}, not of {vertical!r}")
        return record
    records = model_records(project, vertical, _NEWEST_RECORDS)
    accepted = [record for record in records if record.accepted and record.recipe == DEFAULT_RECIPE]
    if not accepted:
        raise InputError(f"no recent candidate of {vertical!r} was accepted by the gates; see `installcast models`")
    newest = [record.version for record in accepted if record.day == accepted[0].day]
    if len(newest) > 1:
        raise InputError(f"name a version, since several are of the newest day: {', '.join(newest)}")
    return accepted[0]


def _serves(slot: Slot, version: str) -> bool:
    return slot.champion is not None and slot.champion.version == version


def _withdrawing(before: Slot, after: Slot) -> Slot:
    """Note the champion that was displaced, so that the next run does not bring it straight back."""
    displaced = (before.champion.version,) if before.champion else ()
    return after.model_copy(update={"withdrawn": tuple(dict.fromkeys(displaced + after.withdrawn))[:REMEMBERED]})


def _approve(record: ModelRecord) -> Change:
    def change(slot: Slot) -> Slot:
        if _serves(slot, record.version):
            return slot
        if reason := obstacle(slot, record):
            raise InputError(f"{record.version} cannot be approved: {reason}")
        return crowned(slot, record.release)

    return change


def _promote(record: ModelRecord, force: bool) -> Change:
    def change(slot: Slot) -> Slot:
        if _serves(slot, record.version):
            return slot
        if not record.release.origins:
            raise InputError(f"{record.version} has no model that could serve: {record.reason}")
        if not (record.accepted or force):
            raise InputError(f"{record.version} needs `installcast promote --force`: {record.reason}")
        return _withdrawing(slot, crowned(slot, record.release))

    return change


def _rollback_target(slot: Slot, vertical: str, version: str | None) -> Release:
    if version and slot.champion and _serves(slot, version):
        return slot.champion
    earlier = {release.version: release for release in slot.previous}
    if version and version not in earlier:
        raise InputError(f"{version} is not among the earlier champions of {vertical!r}; {suggest(version, earlier)}")
    sound = [name for name in earlier if name not in slot.withdrawn]
    if not (version or sound):
        raise InputError(f"{vertical!r} has no earlier champion to return to")
    return earlier[version or sound[0]]


def _rollback(release: Release) -> Change:
    def change(slot: Slot) -> Slot:
        if _serves(slot, release.version):
            return slot.model_copy(update={"held": True})
        # What came after the target is dropped, so that a second rollback goes further back and not forward.
        versions = [each.version for each in slot.previous]
        older = slot.previous[versions.index(release.version) + 1 :] if release.version in versions else slot.previous
        return _withdrawing(slot, crowned(slot, release)).model_copy(update={"previous": older, "held": True})

    return change


def _resume(slot: Slot) -> Slot:
    return slot.model_copy(update={"held": False})
