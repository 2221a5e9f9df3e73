"""Two simulated weeks taken through the pipeline, and the day after them with its true probabilities."""

from dataclasses import dataclass, replace
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.harness import progress
from benchmarks.paper import PAPERS_TRAINING
from installcast.attribution import arrivals
from installcast.config.loading import overridden
from installcast.datasets import Examples, examples_step, load_examples
from installcast.lake import Project
from installcast.metrics import auc, bias, log_loss
from installcast.metrics.scores import Floats
from installcast.schema.roles import Task
from installcast.schema.split import Split
from installcast.simulator import Scenario, read_truth, write_logs
from installcast.tasks.ingest import ingest
from installcast.tasks.run import prepare

TRAINING_DAYS = 14
IMPRESSIONS_PER_DAY = 20_000


@dataclass(frozen=True)
class NextDay:
    """The rows of a task, with their true probabilities and the outcomes that were drawn from those."""

    rows: pa.Table
    probabilities: Floats
    outcomes: Floats

    def judge(self, scores: Floats) -> dict[str, float]:
        """Metrics averaged over all outcomes that the truth could give, so free of one day's luck."""
        chances = np.concatenate([self.probabilities, 1 - self.probabilities])
        return {
            "auc": auc(np.repeat([1, 0], len(scores)), np.tile(scores, 2), chances),
            "log_loss": log_loss(self.probabilities, scores),
            "bias": bias(self.probabilities, scores),
            "drawn_log_loss": log_loss(self.outcomes, scores),
            "drawn_bias": bias(self.outcomes, scores),
        }


@dataclass(frozen=True)
class Simulation:
    project: Project
    scenario: Scenario
    truth: pa.Table

    def training_examples(self, task: Task, **training: Any) -> Examples:
        """As of the last training day, with these training settings changed."""
        return self._examples(task, self.scenario.date(TRAINING_DAYS - 1), training)

    def next_day(self, task: Task) -> NextDay:
        """The next day's impressions, or for CVR those of them that were clicked."""
        rows = self._examples("ctr", self.scenario.date(TRAINING_DAYS), {"window_days": 1}).rows
        truth = self.truth_of(rows, "impressions")
        if task == "cvr":
            rows, truth = rows.filter(truth["clicked"]), truth.filter(truth["clicked"])
        outcomes = truth["clicked" if task == "ctr" else "converted"].to_numpy().astype(np.float64)
        return NextDay(rows, truth[f"p{task}"].to_numpy().astype(np.float64), outcomes)

    def truth_of(self, rows: pa.Table, stream: str) -> pa.Table:
        """The truth behind examples that were made from `stream`, in their order."""
        manifests = arrivals(self.project, stream, self.scenario.start, self.scenario.date(TRAINING_DAYS))
        id_column = "event_id" if stream == "impressions" else "example_id"
        paths = self.project.lake.paths(manifests, "events")
        events = pq.read_table(paths, columns=["row_key", id_column], partitioning=None)
        ids = events[id_column].take(pc.index_in(rows["row_key"], events["row_key"]))
        return self.truth.take(pc.index_in(ids, self.truth["impression_id"].cast(pa.string())))

    def _examples(self, task: Task, day: date, training: dict[str, Any]) -> Examples:
        settings = self.project.settings
        changed = settings.model_copy(update={"training": settings.training.model_copy(update=training)})
        project = replace(self.project, settings=changed)
        return load_examples(
            project.lake, project.lake.ensure(examples_step(project, task, day)), split=Split(by="user")
        )


@cache
def simulate(seed: int, scale: float, folder: Path) -> Simulation:
    per_day = round(IMPRESSIONS_PER_DAY * scale)
    scenario = Scenario(seed=seed, days=TRAINING_DAYS + 1, impressions_per_day=per_day, file_format="parquet")
    logs = folder / f"next_day_{seed}"
    progress("seed %d: simulating, ingesting and synthesizing", seed)
    project = Project.open(write_logs(scenario, logs))
    project = replace(project, settings=overridden(project.settings, {"training": PAPERS_TRAINING}))
    for source in project.settings.sources:
        ingest(project, source)
    prepare(project)
    return Simulation(project, scenario, read_truth(logs))
