"""Manual changes to what serves: approve, reject, promote, roll back and resume."""

from collections.abc import Callable

from installcast.lake import Project
from installcast.model import load_bundle
from installcast.registry import Release, ReleaseEntry, ReleaseLog, VerticalState
from installcast.registry.release_log import MAX_EARLIER_VERSIONS
from installcast.registry.updates import ServedUpdate, served_update
from installcast.release.promotion import reason_to_withhold
from installcast.release.records import GATES, ModelRecord, model_record, model_records
from installcast.schema.errors import InputError, suggest
from installcast.schema.roles import DEFAULT_RECIPE

ACTIONS = ("approve", "reject", "promote", "rollback", "resume")
_NEWEST_RECORDS = 30

Change = Callable[[VerticalState], VerticalState]


def change_manually(
    project: Project,
    action: str,
    vertical: str,
    version: str | None,
    actor: str,
    reason: str,
    force: bool = False,
    request: str | None = None,
) -> ReleaseEntry | None:
    """Returns the log's new entry, or None where things already stand as asked or the request is a repeat."""
    if action not in ACTIONS:
        raise InputError(f"no action {action!r}; {suggest(action, ACTIONS)}")
    if not reason.strip():
        raise InputError("give a reason, for the history")
    log = ReleaseLog(project.lake)
    if log.has_answered(request):
        return None
    state = log.state(vertical)
    if state == VerticalState() and not model_records(project, vertical, limit=1):
        known = {record.vertical for record in model_records(project, limit=_NEWEST_RECORDS)} | log.states().keys()
        raise InputError(f"vertical {vertical!r} has no models; {suggest(vertical, known)}")

    change: Change = _resume
    if action == "rollback":
        update = served_update(project.lake, state)
        release = update.champion if update and not version else _rollback_target(state, vertical, version)
        change = _rollback(release, update)
    elif action != "resume":
        record = _record(project, vertical, version)
        release = record.release
        changes = {"approve": _approve(project, record), "reject": _reject(record), "promote": _promote(record, force)}
        change = changes[action]
    if action not in ("resume", "reject"):
        load_bundle(project.lake, release.bundle)
    version = None if action == "resume" else release.version
    return log.change(vertical, change, action=action, version=version, actor=actor, reason=reason, request=request)


def named_record(project: Project, version: str) -> ModelRecord:
    if record := model_record(project, version):
        return record
    raise InputError(f"no model {version!r}; {suggest(version, project.lake.keys(GATES.path()))}")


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


def _with(version: str, versions: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((version, *versions)))[:MAX_EARLIER_VERSIONS]


def _replacing(state: VerticalState, release: Release) -> VerticalState:
    """A displaced champion that is no older is withdrawn, or the next run would bring it straight back."""
    after, displaced = state.with_champion(release), state.champion
    if displaced is None or displaced.day < release.day:
        return after
    return after.model_copy(update={"withdrawn": _with(displaced.version, after.withdrawn)})


def _approve(project: Project, record: ModelRecord) -> Change:
    def change(state: VerticalState) -> VerticalState:
        if state.is_champion(record.version):
            return state
        if reason := reason_to_withhold(project, state.model_copy(update={"rejected": ()}), record):
            raise InputError(f"{record.version} cannot be approved: {reason}")
        return state.with_champion(record.release)

    return change


def _reject(record: ModelRecord) -> Change:
    def change(state: VerticalState) -> VerticalState:
        if state.is_champion(record.version):
            raise InputError(f"{record.version} is the champion already; a rollback takes it out of service")
        kept = {bucket: each for bucket, each in state.challengers.items() if each.release.version != record.version}
        return state.model_copy(update={"rejected": _with(record.version, state.rejected), "challengers": kept})

    return change


def _promote(record: ModelRecord, force: bool) -> Change:
    def change(state: VerticalState) -> VerticalState:
        if state.is_champion(record.version):
            return state
        if not record.release.origins:
            raise InputError(f"{record.version} has no model that could serve: {record.reason}")
        if not (record.accepted or force):
            raise InputError(f"{record.version} needs `installcast promote --force`: {record.reason}")
        return _replacing(state, record.release)

    return change


def _rollback_target(state: VerticalState, vertical: str, version: str | None) -> Release:
    if version and state.champion and state.is_champion(version):
        return state.champion
    earlier = {release.version: release for release in state.previous}
    if version and version not in earlier:
        raise InputError(f"{version} is not among the earlier champions of {vertical!r}; {suggest(version, earlier)}")
    if not earlier:
        raise InputError(f"{vertical!r} has no earlier champion to return to")
    return earlier[version] if version else state.previous[0]


def _rollback(release: Release, update: ServedUpdate | None) -> Change:
    def change(state: VerticalState) -> VerticalState:
        if state.is_champion(release.version):
            withdrawn = _with(update.version, state.withdrawn) if update else state.withdrawn
            return state.model_copy(update={"held": True, "updates": None, "withdrawn": withdrawn})
        # What came after the target is dropped, so that a second rollback goes further back and not forward.
        versions = [each.version for each in state.previous]
        older = state.previous[versions.index(release.version) + 1 :] if release.version in versions else state.previous
        after = state.with_champion(release)
        withdrawn = _with(state.champion.version, after.withdrawn) if state.champion else after.withdrawn
        return after.model_copy(update={"previous": older, "held": True, "withdrawn": withdrawn})

    return change


def _resume(state: VerticalState) -> VerticalState:
    return state.model_copy(update={"held": False})
