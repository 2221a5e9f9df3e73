"""What each family of synthesized features adds to the raw fields, in the global model, on the next day."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.harness import mean_interval, progress
from benchmarks.paper.next_day import Simulation, simulate
from installcast.datasets import ModelInputs, model_inputs
from installcast.features import feature_names
from installcast.schema.roles import Task
from installcast.training import train_model

RAW = "raw_fields"


def measure(seeds: Sequence[int], scale: float, folder: Path) -> dict[str, Any]:
    simulations = [simulate(seed, scale, folder) for seed in seeds]
    table = {}
    for task in ("ctr", "cvr"):
        by_seed = [_judge_families(simulation, task) for simulation in simulations]
        table[task] = {name: _gains(name, by_seed) for name in by_seed[0]}
    gains = {f"features_{task}_auc_gain_percent": table[task]["all"]["auc_gain_percent"]["mean"] for task in table}
    return {**gains, "feature_families": {"data": "simulated", **table}}


def _judge_families(simulation: Simulation, task: Task) -> dict[str, dict[str, float]]:
    examples, next_day = simulation.training_examples(task), simulation.next_day(task)
    families = feature_names(simulation.project.settings)
    choices = {RAW: [], **{name: [name] for name in families}, "all": families}
    metrics = {}
    for name, chosen in choices.items():
        model = train_model(examples, _inputs_with(simulation, chosen), (), simulation.project.settings.training).model
        metrics[name] = next_day.judge(model.predict(next_day.rows))
        progress("seed %d, %s, %s: %s", simulation.scenario.seed, task, name, metrics[name])
    return metrics | {"true_probabilities": next_day.judge(next_day.probabilities)}


def _inputs_with(simulation: Simulation, families: Sequence[str]) -> ModelInputs:
    settings = simulation.project.settings
    switches = {
        name: getattr(settings.synthesized, name).model_copy(update={"enabled": name in families})
        for name in feature_names(settings)
    }
    changed = settings.model_copy(update={"synthesized": settings.synthesized.model_copy(update=switches)})
    return model_inputs(replace(simulation.project, settings=changed))


def _gains(name: str, by_seed: Sequence[dict[str, dict[str, float]]]) -> dict[str, dict[str, float]]:
    pairs = [(metrics[name], metrics[RAW]) for metrics in by_seed]
    return {
        "auc": mean_interval([ours["auc"] for ours, _ in pairs]),
        "log_loss": mean_interval([ours["log_loss"] for ours, _ in pairs]),
        "auc_gain_percent": mean_interval([100 * (ours["auc"] / raw["auc"] - 1) for ours, raw in pairs]),
        "log_loss_gain_percent": mean_interval([100 * (1 - ours["log_loss"] / raw["log_loss"]) for ours, raw in pairs]),
    }
