"""Examples drawn straight from the simulated marketplace: its 30 raw fields, with complete labels."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.paper.next_day import NextDay
from installcast.config.modelling import Features
from installcast.datasets import Examples, ModelInputs
from installcast.datasets.split import GATE, PART_OF_FOLD, assign_folds
from installcast.metrics.scores import Floats
from installcast.model import Cross, Field
from installcast.schema.roles import GLOBAL, Task
from installcast.simulator import VERTICALS, Marketplace, Scenario, planted_crosses, serve_by_budget
from installcast.simulator.settings import settings_for

Found = tuple[str, str, Cross]  # task, vertical and fields

DAYS = 14
ALL_VERTICALS = (GLOBAL, *(vertical.name for vertical in VERTICALS))
_FEATURES = Features.model_validate(settings_for(Scenario())["features"])
INPUTS = ModelInputs(
    fields=tuple(
        Field(name=name, column=name, side=side, numeric=name in _FEATURES.numeric)
        for name, side in _FEATURES.sides.items()
    ),
    lookups=(),
)


@dataclass(frozen=True)
class Drawn:
    """Two weeks to learn from, and the next day's rows of the gate users, whom nothing has seen."""

    examples: Examples
    next_day: NextDay

    @classmethod
    def of(cls, market: Marketplace, task: Task, per_day: int, next_day_requests: int) -> Self:
        rows = _traffic(market, task, range(DAYS), per_day)
        rows = rows.take(np.random.default_rng(0).permutation(len(rows)))
        users, count = rows["user_key"].to_numpy(), len(rows)
        examples = Examples(
            rows=rows.select([field.column for field in INPUTS.fields]),
            labels=rows["label"].to_numpy(),
            weights=np.ones(count),
            users=users,
            fold=assign_folds(users, 0),
            days=np.zeros(count, "datetime64[D]"),
            mature=np.ones(count, bool),
        )
        later = _traffic(market, task, [DAYS], next_day_requests)
        later = later.filter(PART_OF_FOLD[assign_folds(later["user_key"].to_numpy(), 0)] == GATE)
        return cls(examples, NextDay(later, later["probability"].to_numpy(), later["label"].to_numpy()))

    def auc(self, scores: Floats) -> float:
        return self.next_day.judge(scores)["auc"]

    def within(self, vertical: str) -> "Drawn":
        if vertical == GLOBAL:
            return self
        now, later = (
            pc.equal(rows["vertical"], vertical).to_numpy() for rows in (self.examples.rows, self.next_day.rows)
        )
        next_day = NextDay(
            self.next_day.rows.filter(later), self.next_day.probabilities[later], self.next_day.outcomes[later]
        )
        return Drawn(self.examples.take(now), next_day)


def marketplace(seed: int, per_day: int, with_crosses: bool = True) -> Marketplace:
    return Marketplace(
        Scenario(seed=seed, days=DAYS + 1, impressions_per_day=per_day, planted=with_crosses, history=False)
    )


def planted(kind: str | None = None) -> set[Found]:
    """The same in every marketplace that has any."""
    crosses = (cross for cross in planted_crosses(Scenario()) if kind in (None, cross["kind"]))
    return {(cross["task"], cross["vertical"], tuple(sorted(cross["fields"]))) for cross in crosses}


def recall_and_precision(found: set[Found], wanted: set[Found]) -> dict[str, float]:
    """Only the exact pair counts, in the right task and vertical. A nested twin is both a miss and a false find."""
    return {"recall": len(found & wanted) / len(wanted), "precision": len(found & wanted) / max(len(found), 1)}


def _traffic(market: Marketplace, task: Task, days: Iterable[int], per_day: int) -> pa.Table:
    tables = [day_rows(market, task, day, per_day) for day in days]
    return pa.concat_tables(tables).unify_dictionaries().combine_chunks()


def day_rows(market: Marketplace, task: Task, day: int, count: int) -> pa.Table:
    """The day's impressions, or for CVR those that were clicked."""
    requests = market.requests(day, count)
    ads = serve_by_budget(market, requests).ads
    outcomes = market.outcomes(requests, ads)
    kept = np.arange(count) if task == "ctr" else np.flatnonzero(outcomes.clicked)
    labels, chances = (outcomes.clicked, outcomes.pctr) if task == "ctr" else (outcomes.converted, outcomes.pcvr)
    described, catalogue = market.describe(requests).take(kept), market.catalogue(day).take(ads[kept])
    columns = {}
    for field in INPUTS.fields:
        column = (catalogue if field.side == "demand" else described)[field.column]
        columns[field.column] = (
            column.cast(pa.float64()) if field.numeric else column.cast(pa.string()).dictionary_encode()
        )
    truth = {"label": labels[kept].astype(np.float64), "probability": chances[kept].astype(np.float64)}
    return pa.table(columns | truth | {"user_key": requests.users[kept].astype(np.int64)})
