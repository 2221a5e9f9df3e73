"""Daily runs on a sound log, and on copies of its workspace in which the same days have a fault."""

import shutil
from collections.abc import Callable, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from benchmarks.gates.logs import Log
from benchmarks.harness import progress
from installcast.lake import Project
from installcast.release import model_record, monitoring_results
from installcast.schema.days import day_key
from installcast.tasks.monitor import monitor
from installcast.tasks.run import run

FAULTS = ("erased_installs", "lost_clicks", "halved_day")
# A fault's day, the days that it takes to tell a shift, and one on which to score what then serves.
LAST_DAYS = 4


def measure(log: Log, folder: Path, retrains: int) -> dict[str, Any]:
    """A first champion, and then `retrains` days of which the last four are spoiled in the copies."""
    sound, before = folder / "sound", folder / "before"
    log.write(sound)
    days, last = log.days[-retrains - 1 :], log.days[-LAST_DAYS:]
    runs = []
    for day in days:
        if day == last[0]:
            shutil.copytree(sound, before)
        runs.append(_run(sound, day))

    def copy(name: str, spoil: Callable[[Path], None]) -> Path:
        spoil(shutil.copytree(before, folder / name))
        return folder / name

    erased = copy("erased", lambda at: log.erase_new_campaigns(at, last[0]))
    lost = copy("lost", lambda at: log.lose_clicks(at, last[:1]))
    halved = copy("halved", lambda at: log.halve(at, last[0]))
    shifted = copy("shifted", lambda at: log.shift_market(at, last))
    return {
        "sound": runs[1:],
        **{fault: _run(at, last[0]) for fault, at in zip(FAULTS, (erased, lost, halved), strict=True)},
        "after_lost_clicks": _run(lost, last[1]),
        "shift": _follow_shift(shifted, last),
    }


def _run(folder: Path, day: date) -> dict[str, Any]:
    project = Project.open(folder / "installcast.yaml")
    summary = run(project, day)
    blocked = [reason for each in summary["blocked"] if each["day"] == day_key(day) for reason in each["reasons"]]
    model = next((each for each in summary["models"] if each["day"] == day_key(day)), None)
    record = model_record(project, model["version"]) if model else None
    results = record.gate_results if record else []
    outcome = {
        "day": day_key(day),
        "promoted": bool(model and model["release"]["action"] == "promoted"),
        "tasks_passed": {task: each.outcome == "passed" for task, each in record.task_results.items()}
        if record
        else {},
        "blocked": list(dict.fromkeys(blocked)),
        "alerts": summary["alerts"],
        "failed_gates": [each.describe() for each in results if each.blocking and each.outcome == "failed"],
        "ctr_days": record.candidate.tasks["ctr"].days[-LAST_DAYS:] if record else [],
    }
    progress("%s/%s: %s", folder.parent.name, folder.name, outcome)
    return outcome


def _follow_shift(folder: Path, days: Sequence[date]) -> dict[str, Any]:
    """The champion's bias on each day is measured before that day is trained on."""
    runs = [_run(folder, day) for day in days[:-1]]
    project = Project.open(folder / "installcast.yaml")
    monitor(project, days[-1])
    biases = [each.metrics.bias for each in monitoring_results(project) if each.task == "ctr" and each.day in days]
    followed = next((number for number, each in enumerate(runs, 1) if each["promoted"]), None)
    return {"promoted_on_day": followed, "bias_by_day": biases, "runs": runs}
