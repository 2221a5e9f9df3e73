"""Are bad days and bad candidates kept from serving, while sound ones and real shifts go through?

Each day is a whole `installcast run` of the global model, on the drifting simulator and on the real Journey log. On
that log each seed takes another stretch of days, the first seed the last.
"""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.accuracy.datasets import DATA
from benchmarks.gates import faults, spoiled
from benchmarks.gates.logs import Journey, Simulated
from benchmarks.harness import argument_parser, progress, report
from installcast.simulator import Scenario

PARTS = ("simulated", "journey", "spoiled")
_JOURNEY_DAYS = 35


def _share(flags: Iterable[object]) -> float:
    return fmean(map(bool, flags))


def _stopped(run: dict[str, Any]) -> bool:
    """For a reason, and not for want of evidence."""
    return not run["promoted"] and bool(run["blocked"] or run["alerts"] or run["failed_gates"])


def summary(seeds: Sequence[dict[str, Any]]) -> dict[str, float]:
    """A sound candidate passes if it is promoted: no check, alert or gate has stopped it."""
    sound, shifts = [run for seed in seeds for run in seed["sound"]], [seed["shift"] for seed in seeds]
    recoveries = [(seed["lost_clicks"]["day"], seed["after_lost_clicks"]) for seed in seeds]
    return {
        **{f"{fault}_stopped": _share(_stopped(seed[fault]) for seed in seeds) for fault in faults.FAULTS},
        "healthy_pass_rate": _share(run["promoted"] for run in sound),
        "healthy_task_pass_rate": _share(passed for run in sound for passed in run["tasks_passed"].values()),
        "healthy_retrains": len(sound),
        "alerts_on_healthy_champions": sum(len(run["alerts"]) for run in sound),
        "resumed_without_the_lost_day": _share(
            run["promoted"] and day not in run["ctr_days"] for day, run in recoveries
        ),
        "shift_followed": _share(each["promoted_on_day"] for each in shifts),
        "bias_on_first_day_of_shift": fmean(each["bias_by_day"][0] for each in shifts),
        "bias_on_fourth_day_of_shift": fmean(each["bias_by_day"][-1] for each in shifts),
    }


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--days", type=int, default=15, help="days simulated")
    parser.add_argument("--impressions", type=int, default=5_000, help="a simulated day")
    parser.add_argument("--window", type=int, default=10, help="simulated days trained on")
    parser.add_argument("--journey-window", type=int, default=21, help="under two weeks, models barely beat a constant")
    parser.add_argument("--retrains", type=int, default=5, help="the last days, each with a champion to replace")
    given = parser.parse_args()
    if not (faults.LAST_DAYS <= given.retrains < given.days and given.seeds > 0):
        parser.error(f"--seeds must be at least 1, and --retrains from {faults.LAST_DAYS} to one less than --days")
    parts = [part for part in given.only or PARTS if part != "journey" or DATA.exists()]
    if "journey" in parts and given.seeds * given.retrains >= _JOURNEY_DAYS:
        parser.error(f"the Journey log has {_JOURNEY_DAYS} days, too few for --seeds times --retrains")
    if not DATA.exists():
        progress("skipping the Journey log, since %s is absent", DATA)

    found: dict[str, list[Any]] = {part: [] for part in parts}
    for seed in range(given.seeds):
        shape = {"days": given.days, "impressions_per_day": given.impressions}
        simulated = Simulated(Scenario(seed, **shape, file_format="parquet", history=False, drift=True), given.window)
        logs = {
            "simulated": simulated,
            "journey": Journey(seed, _JOURNEY_DAYS - seed * given.retrains, given.journey_window),
        }
        for part in parts:
            with tempfile.TemporaryDirectory() as scratch:
                folder = Path(scratch) / f"{part}-{seed}"
                if part == "spoiled":
                    found[part] += spoiled.measure(simulated, folder)
                else:
                    found[part].append(faults.measure(logs[part], folder, given.retrains))
    figures = summary(found["simulated"]) if "simulated" in found else {}
    if "journey" in found:
        figures |= {f"journey_{name}": value for name, value in summary(found["journey"]).items()}
    if "spoiled" in found:
        figures["bad_stopped_by_their_gate"] = _share(each["by_its_gate"] for each in found["spoiled"])
        figures["bad_not_released"] = _share(not each["released"] for each in found["spoiled"])
    report(figures | found, given.json)


if __name__ == "__main__":
    main()
