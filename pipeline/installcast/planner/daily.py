"""The steps that follow from a day's files: events, checks, attribution and snapshots."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from datetime import date
from itertools import chain

from installcast.attribution import attributed_streams, attribution_days, attribution_step
from installcast.features import feature_names, feature_steps
from installcast.features.artifact import SNAPSHOTS
from installcast.ingest import event_names, event_steps
from installcast.lake import EVENTS, CachingLake, Project, Step
from installcast.planner.execution import Batches, side_by_side, stored
from installcast.quality import admission_step, check_step, feature_check_step, history_step
from installcast.schema.roles import DEFAULT_RECIPE

_SNAPSHOTS_COMPARED = 3


def recipes(project: Project) -> list[Project]:
    return [project.with_recipe(name) for name in (DEFAULT_RECIPE, *project.settings.recipes)]


def check_steps(
    project: Project, names: Sequence[str], only: date | None = None
) -> Generator[list[Step], None, list[tuple[str, date]]]:
    """Day partitions of the named streams, and the checks that need no other day. Returns the streams' days."""
    yield [step for name in names for step in event_steps(project, name, [only] if only else None)]
    days = [(name, day) for name in names for day in project.lake.days(EVENTS.path(name)) if only in (None, day)]
    yield [check_step(project, name, day) for name, day in days if name in project.settings.sources]
    return days


def review_steps(project: Project) -> Batches:
    """The days are listed once, so one that another task reads meanwhile waits for the next review."""
    days = yield from check_steps(project, event_names(project.settings))
    cached, compared = replace(project, lake=CachingLake(project.lake)), (*project.settings.sources, "conversions")
    yield [history_step(cached, name, day) for name, day in days if name in compared]
    yield [admission_step(project, name, day) for name, day in days]


def attribution_steps(project: Project) -> Batches:
    for name in attributed_streams(project.settings):
        yield [attribution_step(project, name, day) for day in attribution_days(project, name)]


def synthesis_steps(project: Project, feature: str) -> Batches:
    """The newest snapshot is checked: the default recipe's, where that has the feature."""
    having = [recipe for recipe in recipes(project) if feature in feature_names(recipe.settings)]
    snapshots: list[Step] = []
    for recipe in having:
        for batch in feature_steps(recipe, feature):
            yield batch
            snapshots = snapshots or list(filter(SNAPSHOTS.holds, batch))
    if newest := stored(project, snapshots[-1 - _SNAPSHOTS_COMPARED :]):
        yield [feature_check_step(project, feature, newest[-1], newest[:-1])]


def active_features(project: Project) -> list[str]:
    return list(dict.fromkeys(name for recipe in recipes(project) for name in feature_names(recipe.settings)))


def all_synthesis_steps(project: Project) -> Batches:
    yield from side_by_side(synthesis_steps(project, feature) for feature in active_features(project))


def daily_steps(project: Project) -> Batches:
    """From the files that have been read to the snapshots."""
    yield from chain(review_steps(project), attribution_steps(project), all_synthesis_steps(project))
