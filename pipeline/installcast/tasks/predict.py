"""Scoring a file in the main log's layout with the champions."""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from installcast.attribution import join_lookups, table_lookups
from installcast.datasets import define_model_rows
from installcast.ingest import read_rows
from installcast.lake import Project
from installcast.lake.engine import DuckDB
from installcast.model import Lookup, Model, load_bundle
from installcast.registry import ReleaseLog
from installcast.schema.errors import InputError, NotReadyError
from installcast.schema.roles import GLOBAL, Task

_BATCH_ROWS = 500_000

Champions = Mapping[Task, Mapping[str, Model]]


def predict(project: Project, file: Path, output: Path) -> dict[str, int]:
    """Write one row of scores for each row of `file`, in order. `output` appears whole or not at all."""
    if not output.parent.is_dir() or output.is_dir() or (output.exists() and output.samefile(file)):
        raise InputError(f"{output}: --output must name a file, other than the input, in a folder that exists")
    scores = pa.table(score_file(project, file))
    if output.exists() and not output.is_file():  # a pipe or a device, which must be written to and not replaced
        _write_csv(scores, output)
    else:
        with tempfile.TemporaryDirectory(dir=output.resolve().parent) as folder:
            _write_csv(scores, Path(folder, "scores"))
            Path(folder, "scores").replace(output.resolve())
    return {"rows": scores.num_rows}


def _write_csv(scores: pa.Table, path: Path) -> None:
    with path.open("wb") as file:
        pyarrow.csv.write_csv(scores, file, pyarrow.csv.WriteOptions(quoting_header="none"))


def score_file(project: Project, file: Path) -> dict[str, NDArray[np.float64]]:
    """The columns `pctr` and `pcvr`, for those tasks that have a champion."""
    champions = _champions(project)
    with project.duckdb() as engine:
        read_rows(project, engine, file, "given")
        vertical = project.settings.role_column("vertical")
        join_lookups(project, engine, "given", table_lookups(project, [vertical] if vertical else []), "placed")
        engine.define("requests", f"SELECT *, COALESCE({vertical or 'NULL'}, '{GLOBAL}') AS vertical FROM placed")
        rows = engine.rows("SELECT COUNT(*) AS total FROM given")[0]["total"]
        scores = {task: np.full(rows, np.nan) for task in champions}
        # A vertical's champion may be older than the others, and so read other snapshots.
        for lookups in {model.lookups for models in champions.values() for model in models.values()}:
            for batch in _featured(project, engine, lookups, champions):
                for task, models in champions.items():
                    _score(batch, models, lookups, scores[task])
    for task, column in scores.items():
        if np.isnan(column).any():
            raise NotReadyError(
                f"{file}: no {task.upper()} champion serves row {np.argmax(np.isnan(column)) + 1}'s vertical"
            )
    return {f"p{task}": column for task, column in scores.items()}


def _champions(project: Project) -> Champions:
    releases = ReleaseLog(project.lake).champions()
    if not releases:
        raise NotReadyError(f"there is no champion yet; `installcast run {project.settings.file}` trains one")
    champions: dict[Task, dict[str, Model]] = {}
    for vertical, release in releases.items():
        for task, model in load_bundle(project.lake, release.bundle).models.items():
            champions.setdefault(task, {})[vertical] = model
    return dict(sorted(champions.items()))


def _featured(
    project: Project, engine: DuckDB, lookups: tuple[Lookup, ...], champions: Champions
) -> Iterator[pa.Table]:
    define_model_rows(project, engine, "requests", lookups, "featured")
    present = engine.columns("featured")
    needed = {field.column for models in champions.values() for model in models.values() for field in model.fields}
    columns = [column if column in present else f"CAST(NULL AS VARCHAR) AS {column}" for column in sorted(needed)]
    rows = engine.connection.sql(f"SELECT row_number, vertical, {', '.join(columns)} FROM featured")
    return (pa.table(batch) for batch in rows.to_arrow_reader(_BATCH_ROWS))


def _score(
    batch: pa.Table, models: Mapping[str, Model], lookups: tuple[Lookup, ...], scores: NDArray[np.float64]
) -> None:
    has_own = pc.is_in(batch["vertical"], pa.array(list(models), batch["vertical"].type))
    server = pc.if_else(has_own, batch["vertical"], GLOBAL)
    for vertical, model in models.items():
        if model.lookups == lookups:
            rows = batch.filter(pc.equal(server, vertical))
            scores[rows["row_number"].to_numpy() - 1] = model.predict(rows)
