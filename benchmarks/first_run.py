"""Time the first `installcast run` by stage, on the demo's simulated days and on the Avazu sample.

The command runs in a new process with an empty workspace. A stage lasts from its line of progress to the next stage's.
"""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd
import psutil
import yaml

from benchmarks.harness import argument_parser, progress, report
from installcast.metrics import log_loss
from installcast.simulator import Scenario, read_truth, write_logs

CHECKOUT = Path(__file__).parents[1]
# By the first word of a line.
STAGES = {
    "reading": "reading",
    "checking": "checks",
    "attributing": "attribution",
    "synthesizing": "features",
    "gathering": "examples",
    **dict.fromkeys(("discovering", "proposing"), "discovery"),
    "training": "training_and_gates",
    "putting": "training_and_gates",  # in the first release
    "promoting": "promotion",
}


class Command:
    """`installcast` as a checkout has it. With a `cache`, its kernels are compiled into that folder."""

    def __init__(self, checkout: Path, cache: Path | None) -> None:
        self._environment = os.environ | {"PYTHONPATH": str(checkout.resolve() / "pipeline")}
        self._environment |= {"NUMBA_CACHE_DIR": str(cache)} if cache else {}

    def start(self, *arguments: object, **options: Any) -> psutil.Popen:
        line = [sys.executable, "-m", "installcast", *map(str, arguments)]
        return psutil.Popen(line, env=self._environment, stdout=subprocess.DEVNULL, text=True, **options)

    def run(self, config: Path) -> dict[str, Any]:
        workspace, before = config.parent / "workspace", _cpu_of_children()
        shutil.rmtree(workspace, ignore_errors=True)
        marks, process = [("start", time.perf_counter(), 0.0)], self.start("run", config, stderr=subprocess.PIPE)
        for line in process.stderr:
            progress(line.rstrip())
            if stage := STAGES.get([*line.split(), "", ""][1]):
                marks.append((stage, time.perf_counter(), _cpu_so_far(process)))
        if process.wait():
            sys.exit(f"the run of {config} failed")
        marks.append(("end", time.perf_counter(), _cpu_of_children() - before))
        stages: dict[str, dict[str, float]] = defaultdict(lambda: {"seconds": 0, "cpu_seconds": 0})
        for (stage, wall, cpu), (_, next_wall, next_cpu) in pairwise(marks):
            stages[stage]["seconds"] += next_wall - wall
            stages[stage]["cpu_seconds"] += next_cpu - cpu
        return {
            "seconds": marks[-1][1] - marks[0][1],
            "cpu_seconds": marks[-1][2],
            "workspace_mb": sum(file.stat().st_size for file in workspace.rglob("*") if file.is_file()) / 1e6,
            "stages": stages,
        }

    def next_day_losses(self, config: Path, rows: Path, truth: pd.DataFrame) -> dict[str, float]:
        """As the true probabilities expect them, which takes out the day's luck."""
        output = config.with_name("scores.csv")
        if self.start("predict", config, rows, "--output", output).wait():
            sys.exit(f"{rows} could not be scored")
        scores, true = pd.read_csv(output), truth.loc[pd.read_csv(rows, dtype=str)["impression_id"]]
        return {
            "ctr_log_loss": log_loss(true["pctr"], scores["pctr"]),
            "cvr_log_loss": log_loss(true["pcvr"], scores["pcvr"], true["pctr"]),
        }


def _cpu_so_far(process: psutil.Process) -> float:
    """With that of the process which compiles kernels meanwhile."""
    return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children()))


def _cpu_of_children() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def next_day(folder: Path) -> tuple[Path, pd.DataFrame]:
    """The impressions of the day after the demo's, and the truth by their ids."""
    scenario = replace(Scenario(), days=Scenario().days + 1)
    write_logs(scenario, folder)
    truth = read_truth(folder).to_pandas().astype({"impression_id": str}).set_index("impression_id")
    return folder / "impressions" / f"{scenario.date(scenario.days - 1)}.csv.gz", truth


def _avazu(folder: Path) -> Path | None:
    settings = yaml.safe_load((CHECKOUT / "examples" / "avazu.yaml").read_text()) | {"workspace": "workspace"}
    log = settings["logs"]["impressions"]
    log["path"] = str((CHECKOUT / "examples" / log["path"]).resolve())
    folder.mkdir(parents=True)
    (folder / "installcast.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return folder / "installcast.yaml" if Path(log["path"]).exists() else None


def measure(parts: list[str], folder: Path, cold: bool, compared: Path | None) -> dict[str, Any]:
    checkouts, metrics = {"": CHECKOUT} | ({"_compared": compared} if compared else {}), {}
    for part in parts:
        config = write_logs(Scenario(), folder / part) if part == "demo" else _avazu(folder / part)
        if config is None:
            progress("skipping Avazu: its sample is not in ../shared/data")
            continue
        later = next_day(folder / "later") if part == "demo" else None
        for suffix, checkout in checkouts.items():
            command = Command(checkout, folder / f"kernels_{part}{suffix}" if cold else None)
            found = command.run(config) | (command.next_day_losses(config, *later) if later else {})
            metrics |= {f"{part}{suffix}_{name}": value for name, value in found.items()}
        for name, figure in (("speedup", "seconds"), ("cpu_speedup", "cpu_seconds")) if compared else ():
            metrics[f"{part}_{name}"] = metrics[f"{part}_compared_{figure}"] / metrics[f"{part}_{figure}"]
    return metrics | {"cold": cold}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=("demo", "avazu"), default=["demo", "avazu"])
    parser.add_argument("--cold", action="store_true", help="compile the kernels, which `make setup` has done")
    parser.add_argument("--compare", type=Path, metavar="CHECKOUT", help="another version to run on the same files")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder for the logs and workspaces")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report(measure(given.only, given.keep or Path(folder), given.cold, given.compare), given.json)


if __name__ == "__main__":
    main()
