"""Time the path from raw logs to champions at two sizes, and beside a pandas and scikit-learn script."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import yaml

from benchmarks.harness import argument_parser, progress, report, show_progress, timed
from benchmarks.pipeline.baseline import PENALTIES, run_baseline
from benchmarks.pipeline.stages import run_stages
from installcast.simulator import Scenario, planted_crosses, write_logs

DAYS = 14
PARTS = ("shared", "small", "large")


def measure(impressions: int, parts: list[str], folder: Path) -> dict[str, Any]:
    metrics: dict[str, Any] = {"data": "simulated"}
    if "shared" in parts:
        metrics |= _shared_work(_simulate(impressions, folder)[1])
    for size, count in (("small", impressions), ("large", 10 * impressions)):
        if size in parts:
            metrics[size] = whole = {"impressions": count, **_whole_path(*_simulate(count, folder))}
            metrics |= {f"{name}_{size}": whole[name] for name in ("seconds", "peak_gb", "rerun_share")}
    if "small" in parts and "large" in parts:
        metrics["time_ratio_10x"] = metrics["seconds_large"] / metrics["seconds_small"]
    return metrics


def _simulate(impressions: int, folder: Path) -> tuple[Scenario, Path]:
    scenario, logs = Scenario(days=DAYS, impressions_per_day=impressions // DAYS), folder / str(impressions)
    if not (logs / "installcast.yaml").exists():
        progress("simulating %s impressions", f"{impressions:,}")
        write_logs(scenario, logs)
    return scenario, logs / "installcast.yaml"


def _shared_work(config: Path) -> dict[str, Any]:
    """The raw fields, and four penalties for each of the twelve models. Our checks are timed but not counted."""
    settings = yaml.safe_load(config.read_text())
    settings["logs"] = {name: settings["logs"][name] for name in ("impressions", "clicks", "conversions")}
    settings |= {"synthesized": {}, "crosses": {"methods": []}}
    settings["training"] = {"l2": PENALTIES, "split": "user", "max_negatives": 10**9}
    ours = _in_new_process(run_stages, _save_beside(config, settings), False)
    baseline = _in_new_process(run_baseline, config)
    seconds = ours["seconds"] - ours["stages"]["checks"]["seconds"]
    cpu_seconds = ours["cpu_seconds"] - ours["stages"]["checks"]["cpu_seconds"]
    return {
        "speedup_vs_baseline": baseline["seconds"] / seconds,
        "cpu_speedup_vs_baseline": baseline["cpu_seconds"] / cpu_seconds,
        "shared_work": {"installcast_seconds": seconds, "installcast": ours, "baseline": baseline},
    }


def _whole_path(scenario: Scenario, config: Path) -> dict[str, Any]:
    """All features and default tuning. For an existing pool, every planted cross is pinned in every model."""
    pinned = sorted({tuple(cross["fields"]) for cross in planted_crosses(scenario)})
    crosses = {"methods": [], "pinned": list(map(list, pinned))}
    config = _save_beside(config, yaml.safe_load(config.read_text()) | {"crosses": crosses})
    metrics = _in_new_process(run_stages, config, True)
    command = [sys.executable, "-m", "installcast", "run", str(config), "--json"]
    rerun = timed(lambda: subprocess.run(command, check=True, capture_output=True)).seconds
    stored = sum(file.stat().st_size for file in (config.parent / "workspace").rglob("*") if file.is_file())
    return {
        **metrics,
        "rerun_seconds": rerun,
        "rerun_share": rerun / metrics["seconds"],
        "workspace_gb": stored / 2**30,
    }


def _save_beside(config: Path, settings: dict[str, Any]) -> Path:
    """Write the settings, with an empty workspace."""
    shutil.rmtree(config.parent / "workspace", ignore_errors=True)
    config.with_name("benchmark.yaml").write_text(yaml.safe_dump(settings))
    return config.with_name("benchmark.yaml")


def _in_new_process(work: Callable[..., dict[str, Any]], *arguments: object) -> dict[str, Any]:
    """So that no run inherits another's memory or caches."""
    with ProcessPoolExecutor(1, get_context("spawn"), show_progress) as pool:
        metrics = pool.submit(work, *arguments).result()
    stages = metrics["stages"].values()
    return {
        "seconds": sum(stage["seconds"] for stage in stages),
        "cpu_seconds": sum(stage["cpu_seconds"] for stage in stages),
        "peak_gb": max(stage["peak_gb"] for stage in stages),
        **metrics,
    }


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--impressions", type=int, default=2_000_000, help="the small size; the large is 10 times it")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run")
    parser.add_argument("--logs", type=Path, help="a folder in which to keep the simulated logs for the next run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report(measure(arguments.impressions, arguments.only, arguments.logs or Path(folder)), arguments.json)


if __name__ == "__main__":
    main()
