"""The steps that the lake should hold, stage by stage. Tasks build them, and `status` asks which are fresh.

Steps come in batches. Those of one batch are independent. A step is made from its upstream manifests, so each batch
must be built before the next is taken.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from itertools import chain
from typing import TypeVar

from installcast.attribution import attributed_streams, attribution_days, attribution_step
from installcast.features import feature_names, feature_steps
from installcast.ingest import event_names, event_steps
from installcast.lake import Manifest, Project, RememberingLake, Step
from installcast.quality import admission_step, check_step, history_step
from installcast.schema.roles import DEFAULT_RECIPE

logger = logging.getLogger(__name__)

_PROGRESS_SECONDS = 10
# Much of a step, such as unpacking a file or planning a query, runs on one core. A second step fills those gaps.
_STEPS_AT_ONCE = 2

Job = TypeVar("Job")
Result = TypeVar("Result")
Batches = Iterator[list[Step]]


def build(project: Project, batches: Iterable[Sequence[Step]]) -> list[Manifest]:
    """Build the steps that are missing or stale, saying now and then how far that has come."""
    manifests, last_told = [], time.monotonic()
    for batch in batches:
        for manifest in side_by_side(project, project.lake.ensure, batch):
            manifests.append(manifest)
            if time.monotonic() - last_told > _PROGRESS_SECONDS:
                logger.info("... %s", manifest.name)
                last_told = time.monotonic()
    return manifests


def side_by_side(project: Project, work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """The results of independent jobs, in order."""
    if len(jobs) == 1 or project.settings.engine == "spark":  # Spark spreads its own work
        yield from map(work, jobs)
        return
    with ThreadPoolExecutor(_STEPS_AT_ONCE) as pool:
        yield from pool.map(work, jobs)


def recipes(project: Project) -> list[Project]:
    return [project.with_recipe(name) for name in (DEFAULT_RECIPE, *project.settings.recipes)]


def check_steps(project: Project, names: Sequence[str], only: date | None = None) -> Batches:
    """Day partitions of the named streams, and the checks that need no other day."""
    for name in names:
        yield event_steps(project, name, [only] if only else None)
    yield [check_step(project, name, day) for name, day in _stored_days(project, names) if only in (None, day)]


def review_steps(project: Project) -> Batches:
    names = event_names(project.settings)
    yield from check_steps(project, names)
    lake = RememberingLake(project.lake)
    yield [history_step(project, name, day, lake) for name, day in _stored_days(project, names)]
    yield [admission_step(project, name, day) for name, day in _stored_days(project, names)]


def attribution_steps(project: Project) -> Batches:
    for name in attributed_streams(project.settings):
        yield [attribution_step(project, name, day) for day in attribution_days(project, name)]


def synthesis_steps(project: Project, feature: str) -> Batches:
    for recipe in recipes(project):
        if feature in feature_names(recipe.settings):
            yield from feature_steps(recipe, feature)


def active_features(project: Project) -> list[str]:
    return list(dict.fromkeys(name for recipe in recipes(project) for name in feature_names(recipe.settings)))


def daily_steps(project: Project) -> Iterator[Step]:
    """All that follows from the files that have been read, up to the snapshots."""
    features = (synthesis_steps(project, feature) for feature in active_features(project))
    return chain.from_iterable(chain(review_steps(project), attribution_steps(project), *features))


def _stored_days(project: Project, names: Sequence[str]) -> list[tuple[str, date]]:
    return [(name, day) for name in names for day in project.lake.days(f"events/{name}")]
