"""Time the demo's next day by `installcast run`, and from a trigger in `installcast up` to the last promotion.

Airflow's own cost for a task is the least time, from being scheduled to its end, of the tasks that call nothing.
`trigger_ratio` is the time under Airflow, less that cost for each task, over the time of `run`. Only the latter holds
the update of MLflow, which under Airflow follows the last promotion; `trigger_ratio_with_mlflow` counts it in both.
"""

import shutil
import tempfile
import time
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from benchmarks.first_run import CHECKOUT, Command
from benchmarks.harness import argument_parser, progress, report, timed
from installcast.lake import Project
from installcast.registry import ReleaseLog
from installcast.simulator import Scenario, write_logs
from tests.airflow_dags.running import running_airflow, wait_until

_CALLING_NOTHING = ("publish", "wait_for_ingest", "wait_for_upstream")


def measure(scenario: Scenario, folder: Path) -> dict[str, Any]:
    command, config = Command(CHECKOUT, None), write_logs(scenario, folder / "run")
    command.run(config)
    write_logs(replace(scenario, days=scenario.days + 1), config.parent)
    copy, day = shutil.copytree(config.parent, folder / "airflow") / config.name, scenario.date(scenario.days)
    by_command = timed(command.start("run", config).wait)
    with running_airflow(copy) as airflow:
        wait_until(airflow.runs, "the scheduler to start last night's run, which finds no files")
        airflow.settle()
        earlier, started = len(airflow.runs()), time.time()
        progress("triggering %s", day)
        airflow.trigger("ingest", day=str(day))
        airflow.settle()
        tasks = [task for run in airflow.runs()[earlier:] for task in airflow.tasks(run) if task["state"] == "success"]
    promoted = [ReleaseLog(Project.open(each).lake).champions() for each in (config, copy)]
    if by_command.result or promoted[0] != promoted[1] or all(each.day < day for each in promoted[1].values()):
        raise RuntimeError("the two did not promote the same new champions")
    ended = max(_moment(task["end_date"]) for task in tasks if task["task_id"] == "vertical.promote")
    own = min(
        _moment(task["end_date"]) - _moment(task["scheduled_when"])
        for task in tasks
        if task["task_id"] in _CALLING_NOTHING
    )
    mirrored = max(_moment(task["end_date"]) for task in tasks if task["task_id"] == "update_mlflow")

    def count(until: float) -> int:
        return sum(_moment(task["end_date"]) <= until for task in tasks)

    def ratio(until: float) -> float:
        return (until - started - count(until) * own) / by_command.seconds

    return {
        "trigger_ratio": ratio(ended),
        "trigger_ratio_with_mlflow": ratio(mirrored),
        "run_seconds": by_command.seconds,
        "airflow_seconds": ended - started,
        "tasks": count(ended),
        "airflow_seconds_a_task": own,
        "data": "simulated",
    }


def _moment(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--impressions-per-day", type=int, default=Scenario().impressions_per_day)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report(measure(Scenario(impressions_per_day=given.impressions_per_day), Path(folder)), given.json)


if __name__ == "__main__":
    main()
