"""A seed's drifting logs as a project, with lean settings and the truth behind its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml

from benchmarks.harness import progress
from installcast.attribution import arrivals
from installcast.config.loading import overridden
from installcast.datasets import examples_step, load_examples
from installcast.lake import Project
from installcast.schema.roles import Task
from installcast.schema.split import Split
from installcast.simulator import Scenario, read_truth, write_logs
from installcast.simulator.settings import settings_for
from installcast.tasks.run import prepare, read_files


@dataclass(frozen=True)
class Market:
    """Days count from 0, and `scenario.date(day)` is a day's date.

    Training as of a day before the last sees only the outcomes that had arrived by the end of that day.
    """

    scenario: Scenario
    folder: Path
    project: Project

    def prepared(self) -> Self:
        """Ingest, check and attribute whatever is missing or stale."""
        read_files(self.project)
        prepare(self.project)
        return self

    def changed(self, **settings: Any) -> Self:
        """The same workspace under other settings, as in `changed(training={"window_days": 14})`."""
        return replace(self, project=replace(self.project, settings=overridden(self.project.settings, settings)))

    def served(self, task: Task, day: int) -> tuple[pa.Table, pa.Table]:
        """The impressions that arrived on a day, or for CVR the clicked ones: rows to score, and each one's truth."""
        project = self.changed(training={"window_days": 1}).project
        stored = project.lake.ensure(examples_step(project, "ctr", self.scenario.date(day)))
        rows = load_examples(project.lake, stored, split=Split(by="user")).rows
        truth = self.truth_of(rows, "impressions")
        return (rows, truth) if task == "ctr" else (rows.filter(truth["clicked"]), truth.filter(truth["clicked"]))

    def truth_of(self, rows: pa.Table, stream: str) -> pa.Table:
        """The truth behind examples that were made from `stream`, impressions or clicks, in their order."""
        manifests = arrivals(self.project, stream, self.scenario.start, self.scenario.date(self.scenario.days))
        id_column = "event_id" if stream == "impressions" else "example_id"
        paths = self.project.lake.paths(manifests, "events")
        events, truth = pq.read_table(paths, columns=["row_key", id_column], partitioning=None), read_truth(self.folder)
        ids = events[id_column].take(pc.index_in(rows["row_key"], events["row_key"]))
        return truth.take(pc.index_in(ids, truth["impression_id"].cast(pa.string())))


@dataclass(frozen=True)
class Trial:
    """What the command line asked for. Parts that ask for the same market share its logs and its workspace."""

    folder: Path
    seeds: Sequence[int] = range(3)
    impressions: int = 20_000

    def market(
        self,
        seed: int,
        days: int,
        *,
        drift: bool = True,
        synthesized: bool = False,
        verticals: bool = False,
        name: str = "shared",
    ) -> Market:
        """Write the logs unless they are there, and read none yet. A part that spoils or releases gives a `name`."""
        scenario = Scenario(
            seed,
            days=days,
            impressions_per_day=self.impressions,
            file_format="parquet",
            history=synthesized,
            drift=drift,
        )
        options = {"drift": drift, "synthesized": synthesized, "verticals": verticals}
        chosen = [option for option, wanted in options.items() if wanted]
        folder = self.folder / "-".join([name, f"seed{seed}", f"{days}x{self.impressions}", *chosen])
        config = folder / "installcast.yaml"
        if not config.exists():
            progress("simulating %s", folder.name)
            write_logs(scenario, folder)
            config.write_text(yaml.safe_dump(_lean_settings(scenario, verticals), sort_keys=False))
        return Market(scenario, folder, Project.open(config))


def _lean_settings(scenario: Scenario, verticals: bool) -> dict[str, Any]:
    settings = settings_for(scenario) | {"crosses": {"methods": []}}
    if not scenario.history:
        del settings["synthesized"]
    if not verticals:
        del settings["tables"]["placements"]["columns"]
    return settings
