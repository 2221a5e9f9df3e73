"""Repeat the paper's experiments on the simulator and on real logs, with intervals over seeds."""

import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.harness import argument_parser, progress, report

SECTIONS = ("methods", "families", "late_labels", "verticals", "crosses", "real_logs", "closed_loop")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="the sections to run")
    parser.add_argument("--seeds", type=int, default=3, help="how many marketplaces to simulate")
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the size of the data")
    arguments = parser.parse_args()
    seeds = list(range(arguments.first_seed, arguments.first_seed + arguments.seeds))
    metrics: dict[str, Any] = {"seeds": seeds, "scale": arguments.scale}
    with tempfile.TemporaryDirectory() as folder:
        for section in arguments.only:
            progress("== %s", section)
            metrics |= import_module(f"benchmarks.paper.{section}").measure(seeds, arguments.scale, Path(folder))
    report(metrics, arguments.json)


if __name__ == "__main__":
    main()
