"""Which stored model a day's fit starts from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date

from pydantic import BaseModel

from installcast.config.modelling import Training
from installcast.lake import Lake, Manifest, Step
from installcast.model import Lookup, is_intact, load_bundle
from installcast.model.candidate import CANDIDATES, Chosen, TrainedTask
from installcast.schema.days import day_key, shift
from installcast.schema.roles import Task
from installcast.schema.split import Split
from installcast.training.trained import Trained

WARM_START = "warm start"  # as a part that is chosen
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


@dataclass(frozen=True)
class Start:
    """One task's model in an earlier candidate."""

    day: date
    stored: TrainedTask
    trained: Trained
    chosen: Chosen

    @property
    def described(self) -> str:
        return f"from the model of {day_key(self.day)}, with the terms chosen on {day_key(self.chosen.day)}"

    def refusal(
        self, training: Training, now: Chosen, days: list[str], split: Split, lookups: Sequence[Lookup], correct: bool
    ) -> str | None:
        """Why a model of those `days` must be fitted from nothing, if it must. It may `correct` a prior."""
        stored, chosen, before = self.stored, self.chosen, self.stored.split
        if self.trained.model.lookups != tuple(lookups) or stored.from_global != correct:
            return "the features have changed"
        if (now.day - chosen.day).days >= training.warm_start_days:
            return f"the terms of {day_key(chosen.day)} are due to be chosen again"
        since = before.held_out_from if before else None
        if not before or before.by != split.by or (since and split.held_out_from and split.held_out_from < since):
            return "the earlier model learnt from rows that are now held out"
        sizes = ((now.rows, chosen.rows), (now.positives, chosen.positives))
        if any(max(pair) > _MOST_GROWTH * min(pair) for pair in sizes):
            return f"the terms were chosen on {chosen.rows:,} rows with {chosen.positives:,} positives"
        if {day for day in stored.days if day >= days[0]} != {day for day in days if day <= stored.days[-1]}:
            return "a day has been blocked or filled in since the earlier model"
        return None


def load_starts(lake: Lake, candidate: Manifest) -> dict[Task, Start]:
    result, starts = CANDIDATES.result(candidate), {}
    for task, model in load_bundle(lake, result.bundle).models.items():
        stored = result.tasks[task]
        if stored.joint and stored.chosen and model.start:
            choices = tuple(choice for choice in stored.choices if choice.part != WARM_START)
            starts[task] = Start(candidate.day, stored, Trained(model, stored.joint, choices=choices), stored.chosen)
    return starts
