"""Tuning a peer on validation rows for a given CPU time, and scoring it on the test rows."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.accuracy.datasets import Split
from benchmarks.harness import progress, timed
from installcast.metrics import auc, log_loss

Settings = dict[str, Any]


@dataclass(frozen=True)
class Fitted:
    encode: Callable[[pd.DataFrame], Any]
    predict: Callable[[Any], NDArray[np.floating]]
    rounds: int  # of boosting, training or sampling

    def scores(self, split: Split, rows: pd.DataFrame) -> dict[str, float]:
        return scores_of(split.labels(rows), self.predict(self.encode(rows)))


@dataclass(frozen=True)
class Peer:
    name: str
    # `fit(split, settings, rows, stop)`: `stop` is validation rows to stop early on, or a number of rounds.
    fit: Callable[[Split, Settings, pd.DataFrame, pd.DataFrame | int], Fitted]
    grid: Mapping[str, Sequence[Any]]  # each setting's values in order, and the settings that matter most first
    start: Settings


def scores_of(labels: NDArray[np.float64], probabilities: NDArray[np.floating]) -> dict[str, float]:
    probabilities = np.asarray(probabilities, np.float64)
    return {"auc": auc(labels, probabilities), "log_loss": log_loss(labels, probabilities)}


def tune(peer: Peer, split: Split, seconds: float, file: Path) -> dict[str, Any]:
    """Add to the trials in `file` until they have taken `seconds` of CPU time, then refit the best on all rows.

    Only validation rows choose the settings. No held-out rows can tell whether the refit helps, so the peer is given
    the better of its two test results.
    """
    trials: list[dict[str, Any]] = json.loads(file.read_text()) if file.exists() else []
    fitted_rows, validation, test = split.for_peers()

    def attempt(settings: Settings) -> tuple[Fitted, dict[str, float]]:
        fitted = peer.fit(split, settings, fitted_rows, validation)
        return fitted, fitted.scores(split, validation)

    while (not trials or _seconds(trials) < seconds) and (settings := next_settings(peer, trials)):
        run = timed(partial(attempt, settings))
        fitted, scores = run.result
        trial = {"settings": settings, "rounds": fitted.rounds, "cpu_seconds": run.cpu_seconds, "validation": scores}
        trials.append(trial)
        if _best(trials) is trial:
            trial["test"] = fitted.scores(split, test)
        progress("%s, split %d, %s: %s", split.data.name, split.number, peer.name, trial)
        store(file, trials)
    best = _best(trials)
    if "refitted_test" not in best:
        best["refitted_test"] = refit(peer, split, best).scores(split, test)
        store(file, trials)
    kept = min(best["refitted_test"], best["test"], key=lambda scores: scores["log_loss"])
    return {
        **kept,
        "refitted": kept is best["refitted_test"],
        "settings": best["settings"],
        "rounds": best["rounds"],
        "cpu_seconds": _seconds(trials),
        "trials": trials,
    }


def refit(peer: Peer, split: Split, chosen: Mapping[str, Any]) -> Fitted:
    """Fit all training rows with the chosen settings and rounds."""
    return peer.fit(split, chosen["settings"], pd.concat(split.for_peers()[:2]), chosen["rounds"])


def next_settings(peer: Peer, trials: Sequence[Mapping[str, Any]]) -> Settings | None:
    """The untried point of the grid nearest to the best so far. Time allows too few trials for a random search."""
    if not trials:
        return peer.start
    best, tried = _best(trials)["settings"], [trial["settings"] for trial in trials]

    def distance(settings: Settings) -> tuple[int, int, list[int]]:
        steps = [abs(values.index(settings[name]) - values.index(best[name])) for name, values in peer.grid.items()]
        # Among neighbours, first a value that no trial has had, and then a change of what matters most.
        repeated = sum(any(each[name] == value for each in tried) for name, value in settings.items())
        return sum(steps), repeated, steps[::-1]

    points = (dict(zip(peer.grid, values, strict=True)) for values in product(*peer.grid.values()))
    return min((point for point in points if point not in tried), key=distance, default=None)


def store(file: Path, content: Any) -> None:
    """Write JSON whole or not at all, so that an interrupted run can go on."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.with_suffix(".part").write_text(json.dumps(content, indent=1))
    file.with_suffix(".part").replace(file)


def _best(trials: Sequence[Any]) -> Any:
    return min(trials, key=lambda trial: trial["validation"]["log_loss"])


def _seconds(trials: Sequence[Mapping[str, Any]]) -> float:
    return sum(trial["cpu_seconds"] for trial in trials)
