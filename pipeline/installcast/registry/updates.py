"""Hourly updates as they are stored and served.

The release log says once that a champion takes updates, and where they are stored. From then on the one of the latest
hour serves, so that committing an update's manifest publishes it, and the log does not grow by the hour.
"""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from installcast.lake import Kind, Lake, Params
from installcast.model import Bundle, Lookup, load_bundle
from installcast.model.fields import Field
from installcast.registry.release_log import Release, VerticalState
from installcast.schema.roles import Task


class Group(Params, frozen=True):
    """Champions' models of one task that learnt from the same days. They share their corrections."""

    task: Task
    verticals: tuple[str, ...]
    since: datetime  # when the first row arrived that is read
    fields: tuple[Field, ...]
    lookups: tuple[Lookup, ...]
    # As in the examples' parameters.
    matchable: str = "TRUE"
    lag_column: str | None = None


class UpdateParams(Params, frozen=True):
    hour: datetime
    champions: dict[str, str]  # their bundles, by vertical
    groups: tuple[Group, ...]
    vertical: str | None  # its column
    lookups: tuple[Lookup, ...]  # that bring it and the groups' `lag_column`
    max_negatives: int
    confidence: float
    min_positives: int
    max_bias: float


class GroupResult(BaseModel, frozen=True):
    task: Task
    verticals: tuple[str, ...]
    outcome: Literal["passed", "failed", "insufficient"]
    reason: str
    rows: int = 0  # that were learnt from
    positives: int = 0
    left_out: tuple[str, ...] = ()  # which rows were not, and why
    alert: str | None = None


class Update(BaseModel, frozen=True):
    bundles: dict[str, str]  # the folder of the corrections, by that of the champion which they correct
    results: tuple[GroupResult, ...]


UPDATES = Kind("update", UpdateParams, Update, None, key="hour")


@dataclass(frozen=True)
class ServedUpdate:
    champion: Release
    hour: str
    corrections: str  # their folder
    results: tuple[GroupResult, ...]

    @property
    def version(self) -> str:
        return f"{self.champion.version}@{self.hour}"

    def applied_to(self, lake: Lake, champion: Bundle) -> Bundle:
        corrections = load_bundle(lake, self.corrections).models
        corrected = {task: champion.models[task].plus(each) for task, each in corrections.items()}
        return replace(champion, models={**champion.models, **corrected})


def served_update(lake: Lake, state: VerticalState) -> ServedUpdate | None:
    """What corrects the vertical's champion now, if anything does."""
    if not (state.champion and state.updates):
        return None
    kind = UPDATES.path(state.updates)
    hours = lake.keys(kind)
    if not (hours and (manifest := lake.manifest(kind, hours[-1]))):
        return None
    update, champion = UPDATES.result(manifest), state.champion
    if champion.bundle not in update.bundles:
        return None
    results = tuple(each for each in update.results if champion.vertical in each.verticals)
    return ServedUpdate(champion, manifest.key, update.bundles[champion.bundle], results)


def served_bundle(lake: Lake, state: VerticalState) -> Bundle:
    """The champion's models, with the corrections that serve."""
    assert state.champion is not None
    bundle, update = load_bundle(lake, state.champion.bundle).as_served(), served_update(lake, state)
    return update.applied_to(lake, bundle) if update else bundle
