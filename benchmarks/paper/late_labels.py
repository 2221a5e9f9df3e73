"""CVR models trained on naive, matured-only, corrected and true labels, judged on the next day's clicks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import mean_interval, progress
from benchmarks.paper.next_day import Simulation, simulate
from installcast.datasets import model_inputs
from installcast.training import refit_model, train_model


def measure(seeds: Sequence[int], scale: float, folder: Path) -> dict[str, Any]:
    by_seed = [_judge_labels(simulate(seed, scale, folder)) for seed in seeds]
    table = {
        labels: {metric: mean_interval([seed[labels][metric] for seed in by_seed]) for metric in metrics}
        for labels, metrics in by_seed[0].items()
    }
    gain = mean_interval([100 * (1 - seed["corrected"]["log_loss"] / seed["matured"]["log_loss"]) for seed in by_seed])
    return {
        **{f"{labels}_cvr_bias": metrics["bias"]["mean"] for labels, metrics in table.items()},
        **{f"{labels}_cvr_log_loss": metrics["log_loss"]["mean"] for labels, metrics in table.items()},
        "late_labels": {"data": "simulated", **table, "corrected_over_matured_log_loss_gain_percent": gain},
    }


def _judge_labels(simulation: Simulation) -> dict[str, dict[str, float]]:
    choices = {
        rule: simulation.training_examples("cvr", late_labels=rule) for rule in ("naive", "matured", "corrected")
    }
    eventual = simulation.truth_of(choices["naive"].rows, "clicks")["converted"].to_numpy()
    choices["true"] = replace(choices["naive"], labels=eventual.astype(np.float64))
    inputs, training, next_day = (
        model_inputs(simulation.project),
        simulation.project.settings.training,
        simulation.next_day("cvr"),
    )
    metrics = {}
    for name, examples in choices.items():
        penalties = train_model(examples, inputs, (), training).penalties
        metrics[name] = next_day.judge(refit_model(examples, inputs, (), training, penalties).predict(next_day.rows))
        progress("seed %d, %s labels: %s", simulation.scenario.seed, name, metrics[name])
    return metrics
