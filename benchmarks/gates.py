"""Do the gates stop bad candidates and pass healthy ones? On simulated logs.

Every vertical is retrained daily, and judged against the champion that the days before have left. On the last day the
global model is also spoiled in each of several ways, one task at a time.
"""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from benchmarks.harness import argument_parser, progress, report
from installcast.config.loading import overridden
from installcast.lake import Project
from installcast.release import ModelRecord
from installcast.release.promotion import promote_candidate
from installcast.schema.days import shift
from installcast.schema.roles import GLOBAL
from installcast.simulator import Scenario, write_logs
from installcast.tasks.gate import run_gates
from installcast.tasks.monitor import monitor
from installcast.tasks.run import prepare, read_files
from installcast.tasks.train import ensure_candidate, plan_training
from tests.release.bad_candidates import GATE_MEANT_FOR, spoiled


def measure(scenarios: Sequence[Scenario], retrains: int) -> dict[str, Any]:
    healthy: list[ModelRecord] = []
    bad: list[dict[str, Any]] = []
    alerts: list[str] = []
    for scenario in scenarios:
        with tempfile.TemporaryDirectory() as folder:
            project = Project.open(write_logs(scenario, Path(folder)))
            project = replace(project, settings=overridden(project.settings, {"crosses": {"methods": []}}))
            read_files(project)
            prepare(project)
            days = [shift(scenario.start, number) for number in range(scenario.days - retrains - 1, scenario.days)]
            for day in days:
                progress("seed %d, %s", scenario.seed, day)
                alerts += monitor(project, day)["alerts"]
                if day == days[-1]:
                    bad += _bad_candidates(project, day)
                healthy += (record for record in _retrain(project, day) if record.compared_with)
    tasks = [(task, judged.outcome) for record in healthy for task, judged in record.task_results.items()]
    return {
        "bad_stopped_by_their_gate": sum(each["by_its_gate"] for each in bad) / len(bad),
        "bad_not_released": sum(not each["released"] for each in bad) / len(bad),
        "healthy_pass_rate": sum(record.outcome == "passed" for record in healthy) / len(healthy),
        "healthy_task_pass_rate": sum(outcome == "passed" for _, outcome in tasks) / len(tasks),
        "healthy_retrains": len(healthy),
        "alerts_on_healthy_champions": len(alerts),
        "healthy_by_task": dict(sorted(Counter(f"{task} {outcome}" for task, outcome in tasks).items())),
        "healthy_not_passed": [
            f"{record.version}: {record.reason}"
            for record in healthy
            if any(judged.outcome != "passed" for judged in record.task_results.values())
        ],
        "alerts": alerts,
        "bad": bad,
    }


def _retrain(project: Project, day: date) -> Iterator[ModelRecord]:
    for job in plan_training(project, day):
        record = run_gates(project, ensure_candidate(project, job["vertical"], day))
        promote_candidate(project, record)
        yield record


def _bad_candidates(project: Project, day: date) -> Iterator[dict[str, Any]]:
    sound = ensure_candidate(project, GLOBAL, day)
    for spoil, gate in GATE_MEANT_FOR.items():
        for task in sound.facts["tasks"]:
            record = run_gates(project, spoiled(project, sound, spoil, [task]))
            failed = [result.gate for result in record.gate_results if result.blocking and result.outcome == "failed"]
            meant = next(each for each in record.gate_results if each.gate == gate and each.task in (task, None))
            yield {
                "candidate": spoil.__name__,
                "task": task,
                "failed_gates": failed,
                "by_its_gate": gate in failed,
                "its_gate_said": f"{meant.outcome}: {meant.reason}",
                "released": record.accepts(task),
            }


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--days", type=int, default=16, help="days simulated")
    parser.add_argument("--retrains", type=int, default=6, help="the last days, each with a champion to replace")
    parser.add_argument("--impressions", type=int, default=20_000, help="a day")
    given = parser.parse_args()
    if not (0 < given.retrains < given.days and given.seeds > 0):
        parser.error("--seeds must be at least 1, and --retrains from 1 to one less than --days")
    scenarios = [
        Scenario(seed=seed, days=given.days, impressions_per_day=given.impressions) for seed in range(given.seeds)
    ]
    report(measure(scenarios, given.retrains), given.json)


if __name__ == "__main__":
    main()
