"""Does a day cost a day? The CPU time and the disk that day 29 adds, and what weeks of warm starts lose.

The time is that of both tasks' examples, candidate and refits. Ingest, checks, discovery and gates are on neither side.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.drift.market import Market, Trial
from benchmarks.drift.recency import DAYS, LAST_TRAINED, daily, expected_loss
from benchmarks.harness import progress, timed
from installcast.config.loading import overridden
from installcast.datasets import load_examples
from installcast.lake import Manifest, Project
from installcast.model.candidate import CANDIDATES
from installcast.planner import build
from installcast.planner.models import refit_steps
from installcast.schema.roles import GLOBAL
from installcast.tasks.train import ensure_candidate, ensure_examples
from installcast.training import refit_model
from installcast.training.candidate import inputs_of
from installcast.training.refit import examples_of, refitted_model

_SHORT_WINDOW, _WARM_DAYS = 7, 14
_ADDED = LAST_TRAINED + 1  # day 29, counted from 0


@dataclass(frozen=True)
class _Day:
    candidate: Manifest
    seconds: dict[str, float]
    megabytes: dict[str, float]


def measure(trial: Trial) -> dict[str, Any]:
    seeds = [_measure(trial.market(seed, DAYS).prepared()) for seed in trial.seeds]

    def mean(*keys: str) -> float:
        return float(np.mean([_nested(each, keys) for each in seeds]))

    return {
        "day_cost_ratio": mean("ratio"),
        "day_megabytes": {
            window: {kind: mean("megabytes", window, kind) for kind in kinds}
            for window, kinds in seeds[0]["megabytes"].items()
        },
        "warm_start_loss_ratio": {task: mean("warm_over_cold", task) for task in seeds[0]["warm_over_cold"]},
        "worst_warm_start_loss_ratio": max(ratio for each in seeds for ratio in each["warm_over_cold"].values()),
        "day_cost": {"data": "simulated", "seeds": seeds},
    }


def _nested(figures: Any, keys: tuple[str, ...]) -> Any:
    return _nested(figures[keys[0]], keys[1:]) if keys else figures


def _measure(shared: Market) -> dict[str, Any]:
    _train(shared, daily(shared.project), LAST_TRAINED)  # this also loads the libraries and the compiled kernels
    with _copy_of(shared) as market:
        added = _train(market, daily(market.project), _ADDED)
        whole = _train(market, replace(market.project, recipe="from_nothing"), _ADDED)
        short = market.changed(training={"window_days": _SHORT_WINDOW, "warm_start_days": _WARM_DAYS + 1}).project
        for day in range(_ADDED - _WARM_DAYS, _ADDED + 1):
            warm = _train(market, replace(short, recipe="warm"), day)
        ratios = _over_cold(market, replace(short, recipe="warm"), warm.candidate)
    trained = CANDIDATES.result(warm.candidate).tasks
    figures = {
        "ratio": sum(added.seconds.values()) / sum(whole.seconds.values()),
        "cpu_seconds": {"added": added.seconds, "from_nothing": whole.seconds},
        "megabytes": {f"window_{_SHORT_WINDOW}": warm.megabytes, "window_28": added.megabytes},
        **ratios,
        "warm_days": {task: (warm.candidate.day - each.chosen.day).days for task, each in trained.items()},
    }
    progress("%s: %s", shared.folder.name, figures)
    return figures


def _over_cold(market: Market, project: Project, warm: Manifest) -> dict[str, dict[str, float]]:
    """The refit's next-day log loss over that of a fit from nothing, and of one that is given the same terms."""
    lake, params, models = project.lake, CANDIDATES.params(warm), {}
    for task, trained in CANDIDATES.result(warm).tasks.items():
        stored = examples_of(lake, warm, task)
        same_terms = refit_model(
            load_examples(lake, stored), inputs_of(params, stored), (), params.training, trained.joint
        )
        models[task] = (refitted_model(lake, warm, task), same_terms)
    settings = overridden(project.settings, {"training": {"warm_start_days": 0}})
    cold = _train(market, replace(project, settings=settings), _ADDED).candidate
    losses = {
        task: expected_loss(market, task, _ADDED + 1, *each, refitted_model(lake, cold, task))
        for task, each in models.items()
    }
    return {
        "warm_over_same_terms": {task: own / same_terms for task, (own, same_terms, _) in losses.items()},
        "warm_over_cold": {task: own / from_nothing for task, (own, _, from_nothing) in losses.items()},
    }


@contextmanager
def _copy_of(market: Market) -> Iterator[Market]:
    """So that a second measurement finds nothing built. Stored files never change, so links will do."""
    with tempfile.TemporaryDirectory(dir=market.folder.parent) as scratch:
        folder = Path(shutil.copytree(market.folder, Path(scratch) / "market", copy_function=os.link))
        yield replace(market, folder=folder, project=Project.open(folder / "installcast.yaml"))


def _train(market: Market, project: Project, number: int) -> _Day:
    day, before = market.scenario.date(number), _megabytes(project)
    examples = timed(partial(ensure_examples, project, day))
    candidate = timed(partial(ensure_candidate, project, GLOBAL, day))
    refits = timed(partial(build, project, refit_steps(project, candidate.result)))
    seconds = {"examples": examples.cpu_seconds, "candidate": candidate.cpu_seconds, "refits": refits.cpu_seconds}
    return _Day(candidate.result, seconds, {kind: size - before[kind] for kind, size in _megabytes(project).items()})


def _megabytes(project: Project) -> dict[str, float]:
    def size(*kinds: str) -> float:
        folders = (f"{top}/{kind}" for top in ("data", "manifests") for kind in kinds)
        return sum(entry[0] for folder in folders for entry in project.lake.storage.listing(folder).values()) / 1e6

    return {"examples": size("day_examples", "examples"), "models": size("candidate", "refitted")}
