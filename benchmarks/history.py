"""Whether a workspace slows as it grows: a new day's validation and the overview, after a year against after a week.

Every stored day has really been ingested and checked, and has a release. Those before the last week are tiny, so that
the year is quick to build: neither measure reads their rows.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import yaml

from benchmarks.harness import argument_parser, progress, report, timed
from installcast.lake import Project
from installcast.quality import day_quality
from installcast.registry import Release, ReleaseLog
from installcast.reports import render_page
from installcast.schema.days import shift
from installcast.tasks.arrival import take_in
from installcast.tasks.check import review

LAST_STORED_DAY = date(2025, 12, 28)  # a Sunday, so that the year's calendar is full and the week's is one row
WEEK, OLD_DAY_ROWS = 7, 100
FIELDS = {"ad": 300, "advertiser": 30, "site": 100, "device": 20}
SETTINGS = {
    "logs": {
        "impressions": {
            "path": "logs/{day}.csv",
            "columns": {"time": "time", "user": "user", "clicked": "clicked", "advertiser": "advertiser"},
        }
    },
    "features": {"demand": ["ad", "advertiser"], "supply": ["site"], "user": ["device"]},
}


def write_day(project: Project, day: date, rows: int) -> None:
    random = np.random.default_rng(day.toordinal())
    columns = {name: random.integers(size, size=rows) for name, size in (FIELDS | {"user": 50_000}).items()}
    times = np.datetime64(day, "s") + random.integers(86_400, size=rows)
    log = pd.DataFrame({"time": times, "clicked": (random.random(rows) < 0.1).astype(int), **columns})
    log.to_csv(project.settings.resolve(f"logs/{day}.csv"), index=False)


def build_history(folder: Path, days: int, rows: int) -> Project:
    (folder / "logs").mkdir(parents=True)
    (folder / "installcast.yaml").write_text(yaml.safe_dump(SETTINGS))
    project = Project.open(folder / "installcast.yaml")
    for age in reversed(range(days)):
        day = shift(LAST_STORED_DAY, -age)
        write_day(project, day, rows if age < WEEK else OLD_DAY_ROWS)
        record_release(project, day)
    take_in(project, "impressions")
    review(project)
    return project


def record_release(project: Project, day: date) -> None:
    """An entry in the release log, with no model behind it: the overview reads none."""
    champion = Release(vertical="global", version=f"{day}-global-0", day=day, bundle="", evaluated="")
    ReleaseLog(project.lake).change(
        "global",
        lambda state: state.model_copy(update={"champion": champion}),
        action="promote",
        version=champion.version,
        actor="benchmark",
        reason="a day has passed",
    )


def validate_here(project: Project, day: date) -> None:
    take_in(project, "impressions", day)
    review(project)


def validate_as_tasks(project: Project, day: date) -> None:
    """As Airflow does it, with a new process for each of the two tasks."""
    for task, arguments in (("take_in", {"source": "impressions", "day": str(day)}), ("review", {})):
        command = [sys.executable, "-m", "installcast.tasks.call", str(project.settings.file), task]
        subprocess.run(command, input=json.dumps(arguments), text=True, capture_output=True, check=True)


def time_new_day(validate: Callable[[Project, date], None], rows: int, project: Project) -> float:
    day = shift(project.lake.days("quality/impressions")[-1], 1)
    write_day(project, day, rows)
    seconds = timed(partial(validate, project, day)).seconds
    if day_quality(project, day) is None or project.lake.manifest("admitted/impressions", day) is None:
        raise RuntimeError(f"{day} was not validated")
    return seconds


def time_overview(project: Project) -> float:
    return timed(lambda: render_page(Project.open(project.settings.file))).seconds


def measure(folder: Path, days: int, rows: int, repeats: int) -> dict[str, Any]:
    progress("building a week, and %d days", days)
    week, year = build_history(folder / "week", WEEK, rows), build_history(folder / "year", days, rows)
    render_page(week)  # the plugin's renderer has its imports behind it too
    metrics: dict[str, Any] = {"stored_days": days, "rows_a_day": rows}
    measures: dict[str, Callable[[Project], float]] = {
        "overview": time_overview,
        "validation": partial(time_new_day, validate_as_tasks, rows),
        "validation_without_startup": partial(time_new_day, validate_here, rows),
    }
    for name, time_once in measures.items():
        progress("timing %s", name)
        turns = [(time_once(week), time_once(year)) for _ in range(repeats)]
        short, long = (median(seconds) for seconds in zip(*turns, strict=True))
        metrics |= {f"{name}_slowdown": long / short, f"{name}_seconds": {"week": short, "year": long}}
    return metrics


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--days", type=int, default=365, help="stored in the larger workspace")
    parser.add_argument("--rows", type=int, default=100_000, help="on each of the last seven days, and on a new one")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report(measure(Path(folder), arguments.days, arguments.rows, arguments.repeats), arguments.json)


if __name__ == "__main__":
    main()
