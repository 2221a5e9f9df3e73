"""The plain LR, the LR with its discovered pool, LightGBM and an MLP, on the gate users of public sample logs.

Each seed is another split of the same users, so an interval over seeds shows the luck of the split alone.
"""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from benchmarks.harness import mean_interval, progress
from benchmarks.paper import PAPERS_TRAINING
from benchmarks.paper.baselines import baseline_scores
from installcast.config.loading import overridden
from installcast.crosses.discovery import Search
from installcast.datasets import examples_step, load_examples, model_inputs
from installcast.lake import Project
from installcast.metrics import auc, log_loss
from installcast.planner.models import ready_day
from installcast.schema.roles import GLOBAL
from installcast.schema.split import Split
from installcast.tasks.ingest import ingest
from installcast.tasks.run import prepare
from installcast.training import train_model

EXAMPLES = Path(__file__).parents[2] / "examples"
LOGS = ("talkingdata", "avazu", "criteo")


def measure(seeds: Sequence[int], _scale: float, folder: Path) -> dict[str, Any]:
    table = {}
    for name in LOGS:
        settings = yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text())
        settings |= {"workspace": name, "training": PAPERS_TRAINING}
        for log in settings["logs"].values():
            log["path"] = str((EXAMPLES / log["path"]).resolve())
            if not Path(log["path"]).exists():
                return {"real_logs": {"skipped": f"the public sample {log['path']} is missing"}}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
        table[name] = _measure_log(Project.open(folder / f"{name}.yaml"), seeds)
    gains = [metrics["pool"]["log_loss_gain_percent"]["mean"] for metrics in table.values()]
    return {
        "real_pool_log_loss_gain_percent": statistics.mean(gains),
        "real_pool_worst_log_loss_gain_percent": min(gains),
        "real_logs": {"data": "real", **table},
    }


def _measure_log(project: Project, seeds: Sequence[int]) -> dict[str, Any]:
    for source in project.settings.sources:
        ingest(project, source)
    prepare(project)
    splits = [replace(project, settings=overridden(project.settings, {"training": {"split_seed": n}})) for n in seeds]
    pools, runs = zip(*map(_compare, splits), strict=True)
    models = {
        model: {
            "auc": mean_interval([run[model]["auc"] for run in runs]),
            "log_loss": mean_interval([run[model]["log_loss"] for run in runs]),
            "log_loss_gain_percent": mean_interval(
                [100 * (1 - run[model]["log_loss"] / run["plain"]["log_loss"]) for run in runs]
            ),
        }
        for model in runs[0]
    }
    return {**models, "pools": pools}


def _compare(project: Project) -> tuple[list[tuple[str, str]], dict[str, dict[str, float]]]:
    settings, inputs = project.settings, model_inputs(project)
    (task,) = settings.tasks
    stored = project.lake.ensure(examples_step(project, task, ready_day(project)))
    examples = load_examples(project.lake, stored, split=Split(by="user", seed=settings.training.split_seed))
    search = Search.prepare(task, examples, inputs, [GLOBAL], settings.training, settings.crosses)
    entries = search.entries({method: search.propose(method) for method in settings.crosses.methods})
    pool, gate = [entry.fields for entry in entries], examples.gate
    plain = train_model(examples, inputs, (), settings.training).model
    crossed = train_model(examples, inputs, pool, settings.training).model if pool else plain
    scores = {"plain": plain.predict(gate.rows), "pool": crossed.predict(gate.rows)}
    scores |= baseline_scores(search, examples, plain, gate.rows)
    metrics = {
        model: {"auc": auc(gate.labels, each, gate.weights), "log_loss": log_loss(gate.labels, each, gate.weights)}
        for model, each in scores.items()
    }
    progress("%s, split %d: %s %s", Path(settings.file).stem, settings.training.split_seed, pool, metrics)
    return pool, metrics
