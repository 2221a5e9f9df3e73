"""Do the models keep up with a market that moves? Next-day figures on the drifting simulator."""

import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.drift.market import Trial
from benchmarks.harness import argument_parser, progress, report, timed

# Each is a module here with `measure(trial: Trial) -> dict[str, Any]`, whose keys join the report's top level.
PARTS = ["hourly", "lag", "recency", "day_cost"]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", action="append", choices=PARTS, metavar="PART", help=f"one of {', '.join(PARTS)}")
    parser.add_argument("--impressions", type=int, default=Trial.impressions, help="a day")
    parser.add_argument("--folder", type=Path, help="keep the logs and workspaces here, and use them again")
    given = parser.parse_args()
    if given.seeds < 1 or given.impressions < 1:
        parser.error("--seeds and --impressions must be at least 1")
    figures: dict[str, Any] = {"seeds": given.seeds, "impressions_per_day": given.impressions}
    with tempfile.TemporaryDirectory() as scratch:
        trial = Trial(given.folder or Path(scratch), range(given.seeds), given.impressions)
        for part in given.only or PARTS:
            measured = timed(partial(import_module(f"benchmarks.drift.{part}").measure, trial))
            progress("%s took %.0f CPU seconds", part, measured.cpu_seconds)
            figures |= measured.result
    report(figures, given.json)


if __name__ == "__main__":
    main()
