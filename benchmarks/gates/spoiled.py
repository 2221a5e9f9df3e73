"""Candidates that are spoiled in each of several ways, one task at a time. The ways are those of the paper's model."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.gates.logs import Log
from installcast.config.loading import overridden
from installcast.lake import Project
from installcast.model.candidate import CANDIDATES
from installcast.schema.roles import GLOBAL
from installcast.tasks.gate import run_gates
from installcast.tasks.run import run
from installcast.tasks.train import ensure_candidate
from tests.release.bad_candidates import GATE_MEANT_FOR, spoiled


def measure(log: Log, folder: Path) -> Iterator[dict[str, Any]]:
    log.write(folder)
    project = Project.open(folder / "installcast.yaml")
    project = replace(project, settings=overridden(project.settings, {"training": {"method": "two_step"}}))
    run(project, log.days[-2])
    sound = ensure_candidate(project, GLOBAL, log.days[-1])
    for spoil, gate in GATE_MEANT_FOR.items():
        for task in CANDIDATES.result(sound).tasks:
            record = run_gates(project, spoiled(project, sound, spoil, [task]))
            failed = [result.gate for result in record.gate_results if result.blocking and result.outcome == "failed"]
            yield {
                "candidate": spoil.__name__,
                "task": task,
                "failed_gates": failed,
                "by_its_gate": gate in failed,
                "released": record.accepts(task),
            }
