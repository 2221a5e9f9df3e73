"""installcast from files to scores: `run` on a split's training rows, then `predict` on its test rows."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd
import yaml

from benchmarks.accuracy.datasets import Split
from benchmarks.accuracy.tuning import scores_of, store
from benchmarks.harness import progress, timed
from installcast.lake import Project
from installcast.tasks import run as tasks
from installcast.tasks.predict import predict

SETTINGS, TEST, SCORES = "installcast.yaml", "test.csv", "scores.csv"

_TIMED_TASKS = ("vet", "train", "gate")  # the first includes the proposals, and the last the refit
_OUTCOME_ROLES = ("clicked", "converted", "conversion_time")


def folder_of(split: Split, checkout: Path, cache: Path) -> Path:
    """Where a run is kept. It is named by the source and the settings, so that no other code is given its result."""
    digest = hashlib.sha256(json.dumps(split.data.settings).encode())
    for file in sorted((checkout / "pipeline").rglob("*.py")):
        digest.update(file.read_bytes())
    return cache / split.data.name / str(split.number) / f"installcast-{digest.hexdigest()[:12]}"


def measure(split: Split, folder: Path, checkout: Path | None = None) -> dict[str, Any]:
    """The test rows' AUC and log loss, absent if there is no champion, with this code or that of `checkout`."""
    file = folder / "result.json"
    if not file.exists():
        write_files(split, folder)
        result = _run_checkout(folder, checkout) if checkout else _run(folder)
        if result["served"]:
            (scores,) = pd.read_csv(folder / SCORES).to_numpy().T
            result |= scores_of(split.labels(split.test), scores)
        progress("%s, split %d, %s: %s", split.data.name, split.number, checkout or "installcast", result)
        store(file, result)
    return json.loads(file.read_text())


def write_files(split: Split, folder: Path) -> None:
    """The settings, a log of the training rows alone, and the test rows without their outcomes."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    settings = deepcopy(split.data.settings) | {"workspace": "workspace"}
    (log,) = settings["logs"].values()
    log["path"] = "training.csv"
    log.pop("header", None)
    if split.data.one_split:
        settings["training"] = {"split_seed": split.number}
    (folder / SETTINGS).write_text(yaml.safe_dump(settings, sort_keys=False))
    split.training.to_csv(folder / log["path"], index=False)
    outcomes = [column for role, column in log["columns"].items() if role in _OUTCOME_ROLES]
    split.test.drop(columns=outcomes).to_csv(folder / TEST, index=False)


def _run(folder: Path) -> dict[str, Any]:
    project, seconds = Project.open(folder / SETTINGS), dict.fromkeys(_TIMED_TASKS, 0.0)

    def clocked(name: str, task: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        done = timed(partial(task, *arguments, **options))
        seconds[name] += done.cpu_seconds
        return done.result

    with ExitStack() as patches:
        for name in _TIMED_TASKS:
            patches.enter_context(patch.object(tasks, name, partial(clocked, name, getattr(tasks, name))))
        whole = timed(partial(tasks.run, project))
    if whole.result["served"]:
        predict(project, folder / TEST, folder / SCORES)
    times = {"cpu_seconds": sum(seconds.values()), "task_cpu_seconds": seconds, "run_cpu_seconds": whole.cpu_seconds}
    return _outcome(whole.result) | times


def _run_checkout(folder: Path, checkout: Path) -> dict[str, Any]:
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve() / "pipeline")}

    def command(*arguments: str) -> subprocess.CompletedProcess[str]:
        line = [sys.executable, "-m", "installcast", *arguments]
        return subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True)

    ran = command("run", SETTINGS, "--json")
    if not ran.stdout:
        sys.exit(f"{checkout} could not run: {ran.stderr}")
    outcome = _outcome(json.loads(ran.stdout))
    if outcome["served"] and (scored := command("predict", SETTINGS, TEST, "--output", SCORES)).returncode:
        sys.exit(f"{checkout} could not predict: {scored.stderr}")
    return outcome


def _outcome(summary: dict[str, Any]) -> dict[str, Any]:
    reasons = [model["gates"]["reason"] for model in summary["models"]]
    return {"served": summary["served"], "notes": [*reasons, *summary["notes"]]}
