"""Scoring a file in the main log's layout with the champions."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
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
from installcast.model import Field, Lookup, Model
from installcast.model.unknown_values import UnknownColumn, UnknownValues
from installcast.registry import ReleaseLog, with_global_fallback
from installcast.registry.updates import served_bundle
from installcast.schema.errors import InputError, NotReadyError
from installcast.schema.roles import GLOBAL, Task

_BATCH_ROWS = 500_000

Champions = Mapping[str, Mapping[Task, Model]]  # by vertical


@dataclass(frozen=True)
class Prediction:
    rows: int
    unknown: dict[Task, list[UnknownColumn]]
    long_lists: dict[tuple[str, int], int]  # the rows that have more values than count, by field and limit


def predict(project: Project, file: Path, output: Path) -> Prediction:
    """Write one row of scores for each row of `file`, in order. `output` appears whole or not at all."""
    if not output.parent.is_dir() or output.is_dir() or (output.exists() and output.samefile(file)):
        raise InputError(f"{output}: --output must name a file, other than the input, in a folder that exists")
    unknown: dict[Task, UnknownValues] = defaultdict(UnknownValues)
    scores = pa.table(score_file(project, file, unknown))
    if output.exists() and not output.is_file():  # a pipe or a device, which must be written to and not replaced
        _write_csv(scores, output)
    else:
        with tempfile.TemporaryDirectory(dir=output.resolve().parent) as folder:
            _write_csv(scores, Path(folder, "scores"))
            Path(folder, "scores").replace(output.resolve())
    columns = {task: list(each.columns()) for task, each in sorted(unknown.items())}
    long_lists = {key: rows for each in unknown.values() for key, rows in each.long_lists.items()}
    return Prediction(scores.num_rows, columns, long_lists)


def _write_csv(scores: pa.Table, path: Path) -> None:
    with path.open("wb") as file:
        pyarrow.csv.write_csv(scores, file, pyarrow.csv.WriteOptions(quoting_header="none"))


def score_file(
    project: Project, file: Path, unknown: Mapping[Task, UnknownValues] | None = None
) -> dict[str, NDArray[np.float64]]:
    """`pctr`, `pcvr` and `value`, as far as champions give them. Unknown values are counted into `unknown`."""
    champions = serving_champions(project)
    with project.duckdb() as engine:
        read_rows(project, engine, file, "given", fields_of(champions))
        return score_rows(project, engine, champions, file, unknown)


def score_rows(
    project: Project,
    engine: DuckDB,
    champions: Champions,
    file: Path,
    unknown: Mapping[Task, UnknownValues] | None = None,
) -> dict[str, NDArray[np.float64]]:
    """Of the view `given`, which `read_rows` made of the file."""
    vertical = project.settings.role_column("vertical")
    join_lookups(project, engine, "given", table_lookups(project, [vertical] if vertical else []), "placed")
    engine.define("requests", f"SELECT *, COALESCE({vertical or 'NULL'}, '{GLOBAL}') AS vertical FROM placed")
    rows = engine.rows("SELECT COUNT(*) AS total FROM given")[0]["total"]
    scores = {task: np.full(rows, np.nan) for task in sorted({task for each in champions.values() for task in each})}
    # A vertical's champion may be older than the others, and so read other snapshots.
    for lookups in {model.lookups for models in champions.values() for model in models.values()}:
        for batch in _featured(project, engine, lookups, champions):
            for task, model, part in _parts(batch, champions):
                if model.lookups == lookups:
                    score = model.values if model.size else model.predict
                    scores[task][part["row_number"].to_numpy() - 1] = score(part)
                    if unknown is not None:
                        unknown[task].add(model, part)
    for task, column in scores.items():
        if np.isnan(column).any():
            raise NotReadyError(
                f"{file}: no {task.upper()} champion serves row {np.argmax(np.isnan(column)) + 1}'s vertical"
            )
    columns = {f"p{task}": column for task, column in scores.items() if task != "value"}
    return columns | ({"value": scores["cvr"] * scores["value"]} if {"cvr", "value"} <= scores.keys() else {})


def serving_champions(project: Project) -> Champions:
    states = {vertical: state for vertical, state in ReleaseLog(project.lake).states().items() if state.champion}
    if not states:
        raise NotReadyError(f"there is no champion yet; `installcast run {project.settings.file}` trains one")
    return {vertical: served_bundle(project.lake, state).models for vertical, state in sorted(states.items())}


def fields_of(champions: Champions) -> list[Field]:
    return [field for models in champions.values() for model in models.values() for field in model.fields]


def _featured(
    project: Project, engine: DuckDB, lookups: tuple[Lookup, ...], champions: Champions
) -> Iterator[pa.Table]:
    define_model_rows(project, engine, "requests", lookups, "featured")
    present = engine.columns("featured")
    needed = {field.column for models in champions.values() for model in models.values() for field in model.fields}
    columns = [column if column in present else f"CAST(NULL AS VARCHAR) AS {column}" for column in sorted(needed)]
    rows = engine.connection.sql(f"SELECT row_number, vertical, {', '.join(columns)} FROM featured")
    return (pa.table(batch) for batch in rows.to_arrow_reader(_BATCH_ROWS))


def _parts(batch: pa.Table, champions: Champions) -> Iterator[tuple[Task, Model, pa.Table]]:
    """Each vertical's rows, with the model that serves them for each task."""
    has_own = pc.is_in(batch["vertical"], pa.array(list(champions), batch["vertical"].type))
    verticals = pc.if_else(has_own, batch["vertical"], GLOBAL)
    for vertical in pc.unique(verticals).to_pylist():
        rows = batch.filter(pc.equal(verticals, vertical))
        yield from ((task, model, rows) for task, model in with_global_fallback(vertical, champions).items())
