"""Putting models and tables that are in memory into a workspace, as the pipeline would have."""

from collections.abc import Mapping
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq

from installcast.lake import Manifest, Output, Project, Step
from installcast.model import Bundle, Model, save_bundle
from installcast.registry import Release, ReleaseLog, VerticalState
from installcast.schema.roles import GLOBAL, Task


def store_table(project: Project, kind: str, day: date, rows: pa.Table, table: str = "events") -> Manifest:
    def build(output: Output) -> None:
        pq.write_table(rows, output.path(table))
        output.facts["columns"] = {name: name.removeprefix("c_") for name in rows.column_names}

    return project.lake.ensure(Step(kind, day.isoformat(), build))


def store_release(
    project: Project, models: Mapping[Task, Model], version: str, day: date, vertical: str = GLOBAL, n1_share: float = 1
) -> Release:
    def build(output: Output) -> None:
        output.facts["bundle"] = save_bundle(Bundle(vertical, None, models), output)

    folder = project.lake.ensure(Step("gates", version, build)).facts["bundle"]
    return Release(vertical=vertical, version=version, day=day, bundle=folder, evaluated=folder, n1_share=n1_share)


def set_state(project: Project, vertical: str, state: VerticalState) -> None:
    version = state.champion.version if state.champion else None
    ReleaseLog(project.lake).change(vertical, lambda _: state, action="promote", version=version, actor="", reason="")
