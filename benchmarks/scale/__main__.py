"""How does memory grow with the data, and with the processes that share the work?"""

import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.harness import argument_parser, progress, report, timed

# Each is a module here with `measure(folder: Path, share: float) -> dict[str, Any]`, whose keys join the top level.
PARTS = ["whole_run", "large_fit", "shards", "ranker_workers"]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, metavar="PART", help=f"one of {', '.join(PARTS)}")
    parser.add_argument("--share", type=float, default=1, help="of the full sizes, for a quick look")
    given = parser.parse_args()
    if not 0.001 <= given.share <= 10:
        parser.error("--share must be from 0.001 to 10")
    figures: dict[str, Any] = {"share": given.share}
    for part in given.only or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            measured = timed(partial(import_module(f"benchmarks.scale.{part}").measure, Path(scratch), given.share))
        progress("%s took %.0f seconds", part, measured.seconds)
        figures |= measured.result
    report(figures, given.json)


if __name__ == "__main__":
    main()
