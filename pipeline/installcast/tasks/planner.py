"""The steps that the lake should hold, stage by stage. Tasks build them, and `status` asks which are fresh.

A step is made from its upstream manifests, so each must be built before the next is taken.
"""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import date

from installcast.attribution import attributed_streams, attribution_days, attribution_step
from installcast.features import feature_names, feature_steps
from installcast.ingest import event_names, event_steps
from installcast.lake import Manifest, Project, Step
from installcast.quality import admission_step, check_step, history_step
from installcast.schema.roles import DEFAULT_RECIPE

logger = logging.getLogger(__name__)

_PROGRESS_SECONDS = 10


def build(project: Project, steps: Iterable[Step]) -> list[Manifest]:
    """Build the steps that are missing or stale, saying now and then how far that has come."""
    manifests, last_told = [], time.monotonic()
    for step in steps:
        manifests.append(project.lake.ensure(step))
        if time.monotonic() - last_told > _PROGRESS_SECONDS:
            logger.info("... %s", manifests[-1].name)
            last_told = time.monotonic()
    return manifests


def recipes(project: Project) -> list[Project]:
    return [project.with_recipe(name) for name in (DEFAULT_RECIPE, *project.settings.recipes)]


def check_steps(project: Project, names: Sequence[str], only: date | None = None) -> Iterator[Step]:
    """Day partitions of the named streams, and the checks that need no other day."""
    for name in names:
        yield from (step for step in event_steps(project, name) if only is None or step.day == only)
    for name, day in _stored_days(project, names):
        if only in (None, day):
            yield check_step(project, name, day)


def review_steps(project: Project) -> Iterator[Step]:
    names = event_names(project.settings)
    yield from check_steps(project, names)
    for make in (history_step, admission_step):
        yield from (make(project, name, day) for name, day in _stored_days(project, names))


def attribution_steps(project: Project) -> Iterator[Step]:
    for name in attributed_streams(project.settings):
        yield from (attribution_step(project, name, day) for day in attribution_days(project, name))


def synthesis_steps(project: Project, feature: str) -> Iterator[Step]:
    for recipe in recipes(project):
        if feature in feature_names(recipe.settings):
            yield from feature_steps(recipe, feature)


def active_features(project: Project) -> list[str]:
    return list(dict.fromkeys(name for recipe in recipes(project) for name in feature_names(recipe.settings)))


def daily_steps(project: Project) -> Iterator[Step]:
    """All that follows from the files that have been read, up to the snapshots."""
    yield from review_steps(project)
    yield from attribution_steps(project)
    for feature in active_features(project):
        yield from synthesis_steps(project, feature)


def _stored_days(project: Project, names: Sequence[str]) -> list[tuple[str, date]]:
    return [(name, day) for name in names for day in project.lake.days(f"events/{name}")]
