"""Ending the service of challengers that the settings no longer name, and of models that are no longer trained."""

from collections.abc import Collection, Mapping
from datetime import date

from installcast.config import Settings
from installcast.lake import Project
from installcast.model import is_intact
from installcast.registry import PIPELINE, Challenger, Release, ReleaseLog, VerticalState
from installcast.schema.roles import DEFAULT_RECIPE, GLOBAL, Task

CHALLENGER_BUCKET = "challenger"


def challenger_shares(settings: Settings) -> dict[str, float]:
    shares = {name: recipe.share for name, recipe in settings.recipes.items()}
    if settings.release.promotion == "challenger":
        shares[CHALLENGER_BUCKET] = settings.release.challenger_share
    return shares


def follow_shares(project: Project, vertical: str) -> None:
    """Give each challenger the share that the settings now name, and retire those that they no longer name."""
    shares = challenger_shares(project.settings)

    def follow(state: VerticalState) -> VerticalState:
        kept = {bucket: each for bucket, each in state.challengers.items() if bucket in shares}
        resized = {bucket: Challenger(release=each.release, share=shares[bucket]) for bucket, each in kept.items()}
        return state.model_copy(update={"challengers": resized})

    named = ", ".join(f"{bucket} {share:g}" for bucket, share in shares.items()) or "none"
    reason = f"the settings changed the challengers' shares to: {named}"
    ReleaseLog(project.lake).change(vertical, follow, action="reshare", version=None, actor=PIPELINE, reason=reason)


def global_tasks(project: Project) -> set[Task]:
    """The tasks that the global champion can take over from a vertical."""
    champion = ReleaseLog(project.lake).champions().get(GLOBAL)
    return set(champion.origins) if champion and is_intact(project.lake, champion.bundle) else set()


def retire_untrained(project: Project, vertical: str, day: date, trained: Mapping[str, Collection[str]]) -> None:
    """Leave the vertical to the global model. `trained` lists, by recipe, the verticals with enough examples."""

    def is_untrained(release: Release, recipe: str) -> bool:
        verticals = trained.get(recipe, ())
        shrunk = release.day <= day and GLOBAL in verticals and vertical not in verticals
        return shrunk and release.origins.keys() <= global_tasks(project)

    def retire(state: VerticalState) -> VerticalState:
        if state.champion and not state.held and is_untrained(state.champion, DEFAULT_RECIPE):
            state = state.with_champion(None)
        kept = {
            bucket: each
            for bucket, each in state.challengers.items()
            if not is_untrained(each.release, each.release.recipe)
        }
        return state.model_copy(update={"challengers": kept})

    reason = "the vertical has too few examples to be trained, and is left to the global model"
    ReleaseLog(project.lake).change(vertical, retire, action="retire", version=None, actor=PIPELINE, reason=reason)
