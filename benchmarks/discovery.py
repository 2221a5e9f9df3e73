"""Time and peak memory of cross discovery on simulated impressions with 30 fields, in five verticals and overall.

Discovery runs in a fresh process on stored examples, as a task does. Its time covers reading and coding them, the
default method and vetting.
"""

import multiprocessing
import pickle
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import argument_parser, progress, report, timed
from benchmarks.paper.drawn import ALL_VERTICALS, DAYS, INPUTS, Drawn, marketplace, planted, recall_and_precision
from installcast.config.crosses import Crosses
from installcast.config.modelling import Training
from installcast.crosses.discovery import Search


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000, help="how many impressions to search")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        stored = Path(folder) / "examples"
        # Each in its own process, since a child starts with its parent's peak memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
            progress("simulating")
            processes.submit(_simulate, arguments.rows, arguments.seed, stored).result()
            progress("discovering")
            metrics = processes.submit(_discover, stored).result()
    report({"data": "simulated", **metrics}, arguments.json)


def _simulate(rows: int, seed: int, stored: Path) -> None:
    per_day = -(-rows // DAYS)
    stored.write_bytes(pickle.dumps(Drawn.of(marketplace(seed, per_day), "ctr", per_day, per_day).examples))


def _discover(stored: Path) -> dict[str, Any]:
    examples, settings = pickle.loads(stored.read_bytes()), Crosses()

    def search() -> Search:  # each task prepares its own
        return Search.prepare("ctr", examples, INPUTS, ALL_VERTICALS, Training(method="two_step"), settings)

    stages = {method: timed(partial(lambda name: search().propose(name), method)) for method in settings.methods}
    proposals = {method: stage.result for method, stage in stages.items()}
    stages["vetting"] = timed(lambda: search().entries(proposals))
    found = {(entry.task, entry.vertical, entry.fields) for entry in stages["vetting"].result}
    return {
        "rows": len(examples),
        "fields": len(INPUTS.fields),
        "discovery_seconds": sum(stage.seconds for stage in stages.values()),
        "discovery_cpu_seconds": sum(stage.cpu_seconds for stage in stages.values()),
        "discovery_peak_memory_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        "seconds": {name: stage.seconds for name, stage in stages.items()},
        **recall_and_precision(found, {cross for cross in planted() if cross[0] == "ctr"}),
    }


if __name__ == "__main__":
    main()
