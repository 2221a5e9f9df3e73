"""Building planned steps."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, zip_longest
from typing import TypeVar

from installcast.lake import Manifest, Project, Step
from installcast.schema.progress import with_progress

# Much of a step, such as unpacking a file or planning a query, runs on one core. A second step fills those gaps.
_STEPS_AT_ONCE = 2

Job = TypeVar("Job")
Result = TypeVar("Result")
Batches = Iterator[list[Step]]


def build(project: Project, batches: Iterable[Sequence[Step]]) -> list[Manifest]:
    """Build the steps that are missing or stale."""
    return [manifest for batch in batches for manifest in in_parallel(project, project.lake.ensure, batch)]


def side_by_side(plans: Iterable[Batches]) -> Batches:
    """Independent plans as one, so that a new day's single steps share the cores."""
    for batches in zip_longest(*plans, fillvalue=()):
        yield list({step.name: step for step in chain(*batches)}.values())


def in_parallel(
    project: Project, work: Callable[[Job], Result], jobs: Sequence[Job], sizes: Sequence[float] = ()
) -> Iterator[Result]:
    """The results of independent jobs, in order, saying now and then how far they have come."""
    sizes = sizes or [1] * len(jobs)
    if len(jobs) == 1 or project.settings.engine == "spark":  # Spark spreads its own work
        yield from with_progress(map(work, jobs), sizes)
        return
    with ThreadPoolExecutor(_STEPS_AT_ONCE) as pool:
        yield from with_progress(pool.map(work, jobs), sizes)


def stored(project: Project, steps: Sequence[Step]) -> list[Manifest]:
    """The steps' manifests, fresh or not; none unless all are there. A plan that only asks what is stale ends then."""
    manifests = [manifest for step in steps if (manifest := project.lake.manifest(step.kind, step.key))]
    return manifests if len(manifests) == len(steps) else []
