"""Three ways to serve a vertical: the global model, its own trained alone, and its correction of the global one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.harness import mean_interval, progress
from benchmarks.paper.next_day import Simulation, simulate
from installcast.datasets import model_inputs
from installcast.schema.roles import GLOBAL, Task
from installcast.simulator import planted_crosses
from installcast.training import train_model


def measure(seeds: Sequence[int], scale: float, folder: Path) -> dict[str, Any]:
    table = {}
    for task in ("ctr", "cvr"):
        by_seed = [_judge(simulate(seed, scale, folder), task) for seed in seeds]
        table[task] = {
            way: {metric: mean_interval([seed[way][metric] for seed in by_seed]) for metric in ("auc", "log_loss")}
            | {"log_loss_gain_percent": mean_interval([_gain(seed[way], seed[GLOBAL]) for seed in by_seed])}
            for way in by_seed[0]
        }
    return {"ways_to_serve_a_vertical": {"data": "simulated", **table}}


def _judge(simulation: Simulation, task: Task) -> dict[str, dict[str, float]]:
    """Every model has all features and is given its planted crosses. Metrics are over all of the next day's rows."""
    examples, next_day = simulation.training_examples(task), simulation.next_day(task)
    inputs, training = model_inputs(simulation.project), simulation.project.settings.training
    shared = train_model(examples, inputs, _planted(simulation, task, GLOBAL), training).model
    scores = {way: shared.predict(next_day.rows) for way in (GLOBAL, "alone", "from_global")}
    for vertical in sorted(set(next_day.rows["vertical"].to_pylist())):
        own, served = examples.take(_within(examples.rows, vertical)), _within(next_day.rows, vertical)
        for way, prior in (("alone", None), ("from_global", shared)):
            model = train_model(own, inputs, _planted(simulation, task, vertical), training, prior).model
            scores[way][served] = model.predict(next_day.rows.filter(served))
    metrics = {way: next_day.judge(scored) for way, scored in scores.items()}
    progress("seed %d, %s: %s", simulation.scenario.seed, task, metrics)
    return metrics


def _planted(simulation: Simulation, task: Task, vertical: str) -> list[tuple[str, str]]:
    crosses = (cross for cross in planted_crosses(simulation.scenario) if cross["task"] == task)
    return [(cross["fields"][0], cross["fields"][1]) for cross in crosses if cross["vertical"] == vertical]


def _within(rows: pa.Table, vertical: str) -> np.ndarray:
    return np.asarray(pc.is_in(rows["vertical"], pa.array([vertical])))


def _gain(metrics: dict[str, float], baseline: dict[str, float]) -> float:
    return 100 * (1 - metrics["log_loss"] / baseline["log_loss"])
