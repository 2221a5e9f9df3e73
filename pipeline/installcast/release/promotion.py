"""What becomes of a candidate after the gates. Each decision is made inside the release log's conditional write."""

from collections.abc import Callable

from installcast.lake import Project
from installcast.model import verify_bundle
from installcast.registry import PIPELINE, Challenger, ReleaseLog, VerticalState
from installcast.release.alerts import reason_to_hold, standing_alerts
from installcast.release.records import ModelRecord
from installcast.release.retirement import CHALLENGER_BUCKET, challenger_shares, follow_shares
from installcast.schema.days import day_key
from installcast.schema.roles import DEFAULT_RECIPE


def promote_candidate(project: Project, record: ModelRecord) -> tuple[str, str]:
    """Release the candidate as the settings ask. Returns the action and the reason, which a rerun repeats."""
    log = ReleaseLog(project.lake)
    follow_shares(project, record.vertical)
    while True:
        state = log.state(record.vertical)
        action, reason, after = decide_release(project, record, state)
        if after == state:
            return action, reason
        verify_bundle(project.lake, record.release.bundle)
        change = "promote" if action == "promoted" else "challenge"
        entry = log.change(
            record.vertical, _swap(state, after), action=change, version=record.version, actor=PIPELINE, reason=reason
        )
        if entry:
            return action, reason


def reason_to_withhold(project: Project, state: VerticalState, record: ModelRecord) -> str | None:
    """Why neither the pipeline nor an approval may release the candidate."""
    if not record.accepted or record.target_changes:
        return record.reason
    if state.champion and state.champion.day > record.day:
        return f"the champion is trained through {day_key(state.champion.day)}, a later day"
    if state.held:
        return "a rollback holds this vertical until `installcast resume`"
    if record.version in state.withdrawn:
        return "this version was taken out of service manually; `installcast promote` brings it back"
    if record.version in state.rejected:
        return "this version was rejected when it awaited approval; `installcast promote` still releases it"
    return reason_to_hold(standing_alerts(project, record.day), record.vertical)


def decide_release(project: Project, record: ModelRecord, state: VerticalState) -> tuple[str, str, VerticalState]:
    """The action that the settings ask for, its reason, and the state that would follow."""
    if state.is_champion(record.version):
        return "promoted", record.reason, state
    if reason := reason_to_withhold(project, state, record):
        return "kept", reason, state
    settings = project.settings
    mode = settings.release.promotion
    if record.recipe != DEFAULT_RECIPE or (mode == "challenger" and state.champion):
        if record.recipe not in (DEFAULT_RECIPE, *settings.recipes):
            return "kept", f"the settings no longer have the recipe {record.recipe!r}", state
        bucket = CHALLENGER_BUCKET if record.recipe == DEFAULT_RECIPE else record.recipe
        present = state.challengers.get(bucket)
        if present and present.release.day > record.day:
            return "kept", f"the challenger is trained through {day_key(present.release.day)}, a later day", state
        if present and present.release.version == record.version:
            return "challenger", record.reason, state
        challenger = Challenger(release=record.release, share=challenger_shares(settings)[bucket])
        challengers = state.challengers | {bucket: challenger}
        return "challenger", record.reason, state.model_copy(update={"challengers": challengers})
    if mode == "approval":
        return "awaiting_approval", record.reason, state
    if state.champion and state.champion != record.compared_with:
        return "kept", "the champion changed after the gates; the next run compares with the new one", state
    return "promoted", record.reason, state.with_champion(record.release)


def _swap(before: VerticalState, after: VerticalState) -> Callable[[VerticalState], VerticalState]:
    return lambda state: after if state == before else state
