"""Which stored model a day's fit starts from."""

from collections.abc import Callable
from datetime import date

from pydantic import BaseModel

from installcast.datasets import Examples, ModelInputs
from installcast.datasets.artifact import Counts
from installcast.lake import Lake, Manifest, Step
from installcast.model import Model, is_intact
from installcast.model.candidate import CANDIDATES, CandidateParams, TrainedTask
from installcast.schema.days import day_key, shift

_MOST_DAYS_BACK = 7
_MOST_GROWTH = 1.3  # of the rows or the positives, either way, beyond which other terms may be the best


class _WithBundle(BaseModel):
    bundle: str


def started_step(lake: Lake, make: Callable[[Manifest | None], Step], find: Callable[[Step], Manifest | None]) -> Step:
    """The step that `make` gives for a start, which is an earlier day's manifest of the same kind.

    What is stored keeps the start that it had, or its lack of one, for as long as all else is the same. So building an
    earlier day makes no later one stale. Otherwise `find` offers a start, given the step without one.
    """
    cold = make(None)
    if stored := lake.manifest(cold.kind, cold.key):
        start = start_of(lake, stored)
        step = make(start) if start else cold
        if lake.fresh(step) or (step.made(stored) and (start is None or _is_whole(lake, start))):
            return step
    start = find(cold)
    return make(start) if start and _is_whole(lake, start) else cold


def start_of(lake: Lake, stored: Manifest) -> Manifest | None:
    """As it was when it was read, though it may have been replaced since."""
    for name, digest in stored.inputs.items():
        kind, _, key = name.rpartition("/")
        if kind == stored.kind:
            return next((each for each in reversed(lake.versions(kind, key)) if each.digest == digest), None)
    return None


def _is_whole(lake: Lake, start: Manifest) -> bool:
    return not start.cleaned and is_intact(lake, start.result(_WithBundle).bundle)


def earlier_candidate(lake: Lake, step: Step) -> Manifest | None:
    """The newest one before the step's day, if it is recent and had the same fields, crosses and settings."""
    params = CANDIDATES.params(step)
    if params.training.method != "joint" or not params.training.warm_start_days:
        return None
    earlier = lake.as_of(step.kind, shift(step.day, -1))
    if earlier is None or (step.day - earlier.day).days > _MOST_DAYS_BACK:
        return None
    changed = {*step.changed_params(earlier)} - {"pool_version"}  # a new pool may have the same crosses
    return None if changed else earlier


def why_not_from(
    earlier: TrainedTask,
    model: Model,
    params: CandidateParams,
    day: date,
    examples: Examples,
    inputs: ModelInputs,
    days: list[str],
    counts: Counts,
) -> str | None:
    """Why a task's model must be fitted from nothing, and not from the `earlier` one. None if it need not."""
    chosen, before, now = earlier.chosen, earlier.split, examples.split
    if not (chosen and before and model.start) or model.lookups != inputs.lookups:
        return "the features have changed"
    if (day - chosen.day).days >= params.training.warm_start_days:
        return f"the terms of {day_key(chosen.day)} are due to be chosen again"
    moved_back = before.held_out_from and now.held_out_from and now.held_out_from < before.held_out_from
    if before.by != now.by or moved_back:
        return "the earlier model learnt from rows that are now held out"
    sizes = ((counts.rows, chosen.rows), (counts.positives, chosen.positives))
    if any(max(pair) > _MOST_GROWTH * min(pair) for pair in sizes):
        return f"the terms were chosen on {chosen.rows:,} rows with {chosen.positives:,} positives"
    if {each for each in earlier.days if each >= days[0]} != {each for each in days if each <= earlier.days[-1]}:
        return "a day has been blocked or filled in since the earlier model"
    return None
