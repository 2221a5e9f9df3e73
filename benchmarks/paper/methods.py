"""The default method and split against the paper's, as they would serve: refitted, and corrected for each vertical."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from benchmarks.harness import mean_interval, progress, timed
from benchmarks.paper import PAPERS_TRAINING
from benchmarks.paper.next_day import TRAINING_DAYS, Simulation, simulate
from installcast.config.loading import overridden
from installcast.config.modelling import Training
from installcast.lake import Manifest, Project
from installcast.model.candidate import CANDIDATES
from installcast.planner import build
from installcast.planner.models import refit_steps
from installcast.schema.roles import GLOBAL, Task
from installcast.simulator import planted_crosses
from installcast.tasks.train import ensure_candidate, plan_training
from installcast.training.refit import refitted_model

_METHODS = {"default": Training(), "paper": Training.model_validate(PAPERS_TRAINING)}


def measure(seeds: Sequence[int], scale: float, folder: Path) -> dict[str, Any]:
    by_seed = [[_run(simulate(seed, scale, folder), each) for each in _METHODS.values()] for seed in seeds]
    runs = dict(zip(_METHODS, zip(*by_seed, strict=True), strict=True))
    ratios = {
        f"{metric}_over_paper": mean_interval(
            [ours[metric] / paper[metric] for ours, paper in zip(*runs.values(), strict=True)]
        )
        for metric in ("ctr_log_loss", "cvr_log_loss", "cpu_seconds")
    }
    table = {name: {key: mean_interval([run[key] for run in own]) for key in own[0]} for name, own in runs.items()}
    return {name: each["mean"] for name, each in ratios.items()} | {"methods": {"data": "simulated", **ratios, **table}}


def _run(simulation: Simulation, training: Training) -> dict[str, float]:
    """Every model has all features. For a pool, every planted cross is pinned."""
    pinned = sorted({tuple(cross["fields"]) for cross in planted_crosses(simulation.scenario)})
    settings = overridden(simulation.project.settings, {"crosses": {"methods": [], "pinned": pinned}})
    project = replace(simulation.project, settings=settings.model_copy(update={"training": training}))
    simulation, day = replace(simulation, project=project), simulation.scenario.date(TRAINING_DAYS - 1)
    verticals = [job["vertical"] for job in plan_training(project, day)]

    def train(project: Project, vertical: str) -> Manifest:
        candidate = ensure_candidate(project, vertical, day)
        build(project, refit_steps(project, candidate))
        return candidate

    trained = {vertical: timed(partial(train, project, vertical)) for vertical in verticals}
    candidates = {vertical: each.result for vertical, each in trained.items()}
    metrics = {"cpu_seconds": sum(each.cpu_seconds for each in trained.values())}
    for task in settings.tasks:
        metrics |= {f"{task}_{name}": value for name, value in _judge(simulation, task, candidates).items()}
    progress("seed %d, %s: %s", simulation.scenario.seed, training.method, metrics)
    return metrics


def _judge(simulation: Simulation, task: Task, candidates: Mapping[str, Manifest]) -> dict[str, float]:
    next_day, lake = simulation.next_day(task), simulation.project.lake
    scores = refitted_model(lake, candidates[GLOBAL], task).predict(next_day.rows)
    for vertical, candidate in candidates.items():
        served = np.asarray(pc.equal(next_day.rows["vertical"], vertical))
        if served.any() and task in CANDIDATES.result(candidate).tasks:
            scores[served] = refitted_model(lake, candidate, task).predict(next_day.rows.filter(served))
    return next_day.judge(scores)
