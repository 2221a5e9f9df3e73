"""The growth of a whole run's peak memory between two sizes, with 30 fields, their crosses and every negative."""

from pathlib import Path
from typing import Any

import yaml

from benchmarks.harness import in_new_process
from benchmarks.paper.drawn import DAYS, planted
from benchmarks.pipeline.stages import run_stages
from installcast.datasets import EXAMPLES
from installcast.lake import Project
from installcast.schema.roles import GLOBAL
from installcast.simulator import Scenario, write_logs

IMPRESSIONS = (1_000_000, 10_000_000)


def measure(folder: Path, share: float) -> dict[str, Any]:
    small, large = (_run(folder / str(count), int(count * share)) for count in IMPRESSIONS)
    growth = (large["peak_gb"] - small["peak_gb"]) * 2**30 / (large["examples"] - small["examples"])
    return {"bytes_per_example": growth, "whole_runs": [small, large]}


def _run(folder: Path, impressions: int) -> dict[str, Any]:
    scenario = Scenario(days=DAYS, impressions_per_day=impressions // DAYS, file_format="parquet", history=False)
    config = in_new_process(write_logs, scenario, folder)
    settings = yaml.safe_load(config.read_text()) | {"synthesized": {}, "training": {"max_negatives": 10**9}}
    crosses = {"methods": [], "pinned": sorted(map(list, {fields for _, _, fields in planted()}))}
    config.write_text(yaml.safe_dump(settings | {"crosses": crosses, "release": {"mlflow": False}}))
    stages = in_new_process(run_stages, config, True)["stages"]
    stored = Project.open(config).lake.as_of(EXAMPLES.path("default", "ctr"))
    peak = max(stage["peak_gb"] for stage in stages.values())
    return {"examples": EXAMPLES.result(stored).verticals[GLOBAL].rows, "peak_gb": peak, "stages": stages}
