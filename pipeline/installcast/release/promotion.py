"""What becomes of a candidate after the gates. Each decision is made inside the release log's conditional write."""

from collections.abc import Callable

from installcast.config import Settings
from installcast.lake import Project
from installcast.model import load_bundle
from installcast.registry import Challenger, Release, ReleaseLog, Slot
from installcast.release.records import ModelRecord
from installcast.schema.days import day_key
from installcast.schema.roles import DEFAULT_RECIPE

CHALLENGER_BUCKET = "challenger"
PIPELINE = "installcast"  # the actor of automatic changes
# Every entry of the log repeats these lists, so they are bounded.
REMEMBERED = 10


def promote_candidate(project: Project, record: ModelRecord) -> tuple[str, str]:
    """Release the candidate as the settings ask. Returns the action and the reason, which a rerun repeats."""
    log, settings = ReleaseLog(project.lake), project.settings
    _follow_shares(project, record.vertical)
    while True:
        slot = log.slots().get(record.vertical, Slot())
        action, reason, after = _decide(settings, record, slot)
        if after == slot:
            return action, reason
        load_bundle(project.lake, record.release.bundle)
        change = "promote" if action == "promoted" else "challenge"
        entry = log.change(
            record.vertical, _swap(slot, after), action=change, version=record.version, actor=PIPELINE, reason=reason
        )
        if entry:
            return action, reason


def crowned(slot: Slot, release: Release) -> Slot:
    """The slot with `release` as its champion."""
    earlier = (*([slot.champion] if slot.champion else []), *slot.previous)
    return slot.model_copy(
        update={
            "champion": release,
            "previous": tuple(each for each in earlier if each.version != release.version)[:REMEMBERED],
            "challengers": {
                bucket: each for bucket, each in slot.challengers.items() if each.release.version != release.version
            },
            "withdrawn": tuple(version for version in slot.withdrawn if version != release.version),
        }
    )


def obstacle(slot: Slot, record: ModelRecord) -> str | None:
    """Why neither the pipeline nor an approval may release the candidate."""
    if not record.accepted:
        return record.reason
    if slot.champion and slot.champion.day > record.day:
        return f"the champion is trained through {day_key(slot.champion.day)}, a later day"
    if slot.held:
        return "a rollback holds this vertical until `installcast resume`"
    if record.version in slot.withdrawn:
        return "this version was taken out of service by hand; `installcast promote` brings it back"
    return None


def _decide(settings: Settings, record: ModelRecord, slot: Slot) -> tuple[str, str, Slot]:
    if slot.champion and slot.champion.version == record.version:
        return "promoted", record.reason, slot
    if reason := obstacle(slot, record):
        return "kept", reason, slot
    mode = settings.release.promotion
    if record.recipe != DEFAULT_RECIPE or (mode == "challenger" and slot.champion):
        bucket = CHALLENGER_BUCKET if record.recipe == DEFAULT_RECIPE else record.recipe
        present = slot.challengers.get(bucket)
        if present and present.release.day > record.day:
            return "kept", f"the challenger is trained through {day_key(present.release.day)}, a later day", slot
        if present and present.release.version == record.version:
            return "challenger", record.reason, slot
        challengers = slot.challengers | {bucket: Challenger(release=record.release, share=_shares(settings)[bucket])}
        return "challenger", record.reason, slot.model_copy(update={"challengers": challengers})
    if mode == "approval":
        return "awaiting_approval", record.reason, slot
    if slot.champion and slot.champion != record.compared_with:
        return "kept", "the champion changed after the gates; the next run compares with the new one", slot
    return "promoted", record.reason, crowned(slot, record.release)


def _swap(before: Slot, after: Slot) -> Callable[[Slot], Slot]:
    return lambda slot: after if slot == before else slot


def _shares(settings: Settings) -> dict[str, float]:
    shares = {name: recipe.share for name, recipe in settings.recipes.items()}
    if settings.release.promotion == "challenger":
        shares[CHALLENGER_BUCKET] = settings.release.challenger_share
    return shares


def _follow_shares(project: Project, vertical: str) -> None:
    """Give each challenger the share that the settings now name, and retire those that they no longer name."""
    shares = _shares(project.settings)

    def follow(slot: Slot) -> Slot:
        kept = {bucket: each for bucket, each in slot.challengers.items() if bucket in shares}
        resized = {bucket: Challenger(release=each.release, share=shares[bucket]) for bucket, each in kept.items()}
        return slot.model_copy(update={"challengers": resized})

    named = ", ".join(f"{bucket} {share:g}" for bucket, share in shares.items()) or "none"
    reason = f"the settings changed the challengers' shares to: {named}"
    ReleaseLog(project.lake).change(vertical, follow, action="reshare", version=None, actor=PIPELINE, reason=reason)
