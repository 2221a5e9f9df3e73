"""The figures of one data set, as means over its splits."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from benchmarks.harness import mean_interval


def summarize(name: str, runs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Each run holds the results of `installcast`, of its `peers` and perhaps of the `compared` checkout.

    A split with no champion makes the means nan, so that they never cover only the splits that went well.
    """
    ours = [run["installcast"] for run in runs]
    results = {"installcast": ours} | {peer: [run["peers"][peer] for run in runs] for peer in runs[0]["peers"]}
    if "compared" in runs[0]:
        results["compared"] = [run["compared"] for run in runs]
    means = {
        model: {key: float(np.mean(_values(each, key))) for key in ("auc", "log_loss", "cpu_seconds")}
        for model, each in results.items()
    }
    figures = {
        "champions": sum(each["served"] for each in ours),
        "auc": means["installcast"]["auc"],
        "log_loss": means["installcast"]["log_loss"],
    }
    details: dict[str, Any] = {"means": means}
    rivals = {"compared": "compared"} if "compared" in results else {}
    if peers := list(runs[0]["peers"]):
        details["best_peer"] = rivals["best_peer"] = min(peers, key=lambda peer: means[peer]["log_loss"])
        times = [_values(results[peer], "cpu_seconds") / _values(ours, "cpu_seconds") for peer in peers]
        figures["least_peer_time_over_ours"] = float(np.min(times))
    for kind, rival in rivals.items():
        ratio = mean_interval(list(_values(ours, "log_loss") / _values(results[rival], "log_loss")))
        figures[f"log_loss_over_{kind}"], details[f"log_loss_over_{kind}"] = ratio["mean"], ratio
    return {f"{name}_{key}": value for key, value in figures.items()} | {name: details | {"splits": list(runs)}}


def _values(results: Sequence[Mapping[str, Any]], key: str) -> np.ndarray:
    return np.array([result.get(key, np.nan) for result in results])
