"""CTR and CVR models trained on the simulator's traffic, with a catalogue and raw requests to rank."""

from dataclasses import dataclass, replace
from datetime import date
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import yaml

from benchmarks.harness import progress
from installcast.config.modelling import Training
from installcast.datasets import Examples, ModelInputs
from installcast.lake import Project
from installcast.model import FactorTerm, Field, Model
from installcast.registry import VerticalState
from installcast.schema.columns import stored_name
from installcast.schema.roles import GLOBAL, Task
from installcast.simulator import Marketplace, Scenario, planted_crosses
from installcast.simulator.settings import settings_for
from installcast.training import train_model
from tests.serving.storing import set_state, store_release, store_table

TRAINED_ON = date(2026, 3, 2)
_DAY = 49  # by which the catalogue has over 10,000 ads
_SCENARIO = Scenario(seed=0, days=_DAY + 1, impressions_per_day=200_000)
_FEATURES = settings_for(_SCENARIO)["features"]
_BID_COLUMNS = ("pricing_type", "bid", "target_cpi")
_TRAINING = Training(method="two_step")  # the peers score tables alone

FIELDS = tuple(
    Field(name=name, column=stored_name(name), side=side, numeric=name in _FEATURES["numeric"])
    for side in ("demand", "supply", "user", "context")
    for name in _FEATURES[side]
)


@dataclass(frozen=True)
class Problem:
    models: dict[Task, Model]
    catalogue: pa.Table  # text, by stored name, in random order
    requests: list[dict[str, str]]  # as they would arrive: text, under the logs' names

    def project(self, folder: Path, ads: int, n1_share: float = 1, **serving: Any) -> Project:
        """A workspace in which these models are the champion, and the first `ads` ads the catalogue."""
        settings = {
            "logs": {"impressions": {"path": "none.csv", "columns": {"clicked": "clicked", "ad": "ad_id"}}},
            "tables": {"ads": {"path": "ads.csv", "key": "ad_id", "columns": {name: name for name in _BID_COLUMNS}}},
            "features": _FEATURES,
            "serving": {"refresh_seconds": 0.5} | serving,
        }
        folder.mkdir()
        (folder / "installcast.yaml").write_text(yaml.safe_dump(settings))
        project = Project.open(folder / "installcast.yaml")
        store_table(project, "admitted/ads", TRAINED_ON, self.catalogue[:ads])
        set_state(
            project,
            GLOBAL,
            VerticalState(champion=store_release(project, self.models, "a", TRAINED_ON, GLOBAL, n1_share)),
        )
        return project

    def with_factors(self, rank: int) -> Self:
        """Every field also has vectors, in both models. They are random, since only their time is measured."""
        random, models = np.random.default_rng(0), {}
        for task, model in self.models.items():
            request = {field.name: random.normal(0, 0.05, (model.encoders[field.name].size, rank)) for field in FIELDS}
            ad = {field.name: request.pop(field.name) for field in FIELDS if field.side == "demand"}
            models[task] = replace(model, terms=(*model.terms, FactorTerm(request, ad)))
        return replace(self, models=models)


def make_problem(rows: int, crosses: int, requests: int) -> Problem:
    market, random = Marketplace(_SCENARIO), np.random.default_rng(0)
    catalogue = _as_stored(market.catalogue(_DAY), [*_FEATURES["demand"], *_BID_COLUMNS])
    served, shown = market.requests(_DAY, rows), market.demand.draw(random, _DAY, rows)
    names = [field.name for field in FIELDS if field.side != "demand"]
    context = _as_stored(market.describe(served), names)
    table = pa.table(_columns(context) | _columns(catalogue.take(shown)))
    models = {}
    tasks: tuple[Task, ...] = ("ctr", "cvr")
    # Every row gets an install label, as if all had been clicked, so that both models are of full size.
    for task, truth in zip(tasks, market.probabilities(served, shown), strict=True):
        progress(f"training {task.upper()} on {rows:,} simulated rows")
        examples = _examples(table, (random.random(rows) < truth).astype(np.float64), served.users)
        models[task] = train_model(examples, ModelInputs(FIELDS, ()), _crosses(task, crosses, random), _TRAINING).model
    later = _as_stored(market.describe(market.requests(_DAY, requests, first=rows)), names)
    return Problem(models, catalogue.take(random.permutation(len(catalogue))), later.rename_columns(names).to_pylist())


def _crosses(task: Task, count: int, random: np.random.Generator) -> list[tuple[str, str]]:
    """The planted ones and then any, all of the request with the ad: the other kinds cost nothing for each ad."""
    pairs = list(product(_FEATURES["demand"], (field.name for field in FIELDS if field.side != "demand")))
    planted = {frozenset(cross["fields"]) for cross in planted_crosses(_SCENARIO) if cross["task"] == task}
    shuffled = [pairs[position] for position in random.permutation(len(pairs))]
    return sorted(shuffled, key=lambda pair: frozenset(pair) not in planted)[:count]


def _examples(rows: pa.Table, labels: np.ndarray, users: np.ndarray) -> Examples:
    count = len(labels)
    days, folds = np.full(count, np.datetime64(TRAINED_ON)), (users % 8).astype(np.uint8)
    return Examples(rows, labels, np.ones(count), users, folds, days, np.ones(count, bool))


def _as_stored(table: pa.Table, names: list[str]) -> pa.Table:
    return pa.table({stored_name(name): table[name].cast(pa.string()) for name in names})


def _columns(table: pa.Table) -> dict[str, Any]:
    return dict(zip(table.column_names, table.columns, strict=True))
