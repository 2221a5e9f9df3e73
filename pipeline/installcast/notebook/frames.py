"""Data frames as rows of the main log. Ingest's own SQL reads them, so a frame gives what its Parquet file would."""

import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from installcast.config import Settings
from installcast.ingest import quarantine
from installcast.ingest.column_checks import missing_column, refuse_lists
from installcast.ingest.formats.parquet import ParquetReader
from installcast.ingest.layout import Layout, Need
from installcast.ingest.staging import Staging, roles_in, select_list
from installcast.lake.engine import DuckDB
from installcast.model import Field
from installcast.schema.columns import BUILT_IN_FIELDS, EVENT_COLUMNS, stored_name
from installcast.schema.errors import InputError, suggest
from installcast.schema.lists import item_value

# As a file's rows are numbered, since their keys decide the split.
_POSITION = "strftime(day, '%y%m%d') || '-' || (rowid - min(rowid) OVER (PARTITION BY day))"


class FrameError(InputError, ValueError):
    """scikit-learn and its users expect a ValueError of bad data."""


@dataclass(frozen=True)
class Frame:
    """A column is converted when it is asked for, so one that is not read may hold anything."""

    columns: Mapping[str, Any]
    rows: int
    index: pd.Index | None = None

    @classmethod
    def of(cls, given: Any) -> "Frame | None":
        """None unless it is a frame of pandas, Polars or Arrow."""
        if isinstance(given, pd.DataFrame):
            named, index = [(str(name), column) for name, column in given.items()], given.index
        elif hasattr(given, "__arrow_c_stream__") and hasattr(given, "columns"):
            given = given.to_arrow() if hasattr(given, "to_arrow") else pa.table(given)
            named, index = list(zip(given.column_names, given.columns, strict=True)), None
        else:
            return None
        if len(columns := dict(named)) < len(named):
            names = [name for name, _ in named]
            raise FrameError(f"X has two columns named {max(names, key=names.count)!r}; rename one")
        return cls(columns, len(given), index)

    def has(self, name: str) -> bool:
        return stored_name(name) in map(stored_name, self.columns)

    def column(self, name: str) -> pa.Array | pa.ChunkedArray:
        cells = self.columns[name]
        if isinstance(cells, pa.ChunkedArray):
            return cells
        try:
            column = pa.array(cells, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            return _mixed(name, list(cells))
        if pa.types.is_float16(column.type):
            return column.cast(pa.float32())
        # Such as the intervals of `pandas.cut`, which DuckDB would take for structs.
        values = column.dictionary if pa.types.is_dictionary(column.type) else column
        return pa.array(pd.Series(cells).astype("str")) if isinstance(values.type, pa.ExtensionType) else column

    def holding(self, names: Collection[str]) -> pa.Table:
        """The columns of those names, and the structs that they are members of."""
        parts = [name.split(".") for name in names]
        wanted = {stored_name(".".join(each[:end])) for each in parts for end in range(1, len(each) + 1)}
        found = [name for name in self.columns if stored_name(name) in wanted]
        stored = list(map(stored_name, found))
        if twins := [name for name in found if stored.count(stored_name(name)) > 1]:
            raise FrameError(f"X has both {twins[0]!r} and {twins[1]!r}, which count as one name; rename one")
        return pa.table({name: self.column(name) for name in found})


def _mixed(name: str, cells: Sequence[Any]) -> pa.Array:
    """Objects of several types, such as ids that are partly numbers and partly text."""

    def is_list(cell: Any) -> bool:
        return isinstance(cell, list | tuple | set | frozenset | np.ndarray)

    def text(cell: Any) -> str | None:
        if isinstance(cell, dict) or is_list(cell):
            raise FrameError(f"X: the column {name!r} holds {str(cell)[:60]}, among values of another form")
        return None if pd.isna(cell) else item_value(cell) if isinstance(cell, bool | float) else str(cell)

    if any(map(is_list, cells)):
        return pa.array([list(map(text, cell if is_list(cell) else [cell])) for cell in cells], pa.list_(pa.string()))
    return pa.array(map(text, cells), pa.string())


class _FrameReader(ParquetReader):
    def _scan(self, keep_rejects: bool = False, limit: int | None = None) -> str:
        return "frame"


@contextmanager
def temporary_engine(settings: Settings) -> Iterator[DuckDB]:
    """One that spills outside any workspace."""
    with tempfile.TemporaryDirectory() as scratch, closing(DuckDB(Path(scratch), settings.memory_gb)) as engine:
        yield engine


def define_events(
    engine: DuckDB, frame: Frame, settings: Settings, needs: Sequence[Need], single_valued: Collection[str] = ()
) -> set[str]:
    """Define `events` from the needed columns, with `row_number` and built-in fields. Returns those that are lists."""
    table = frame.holding([need.column for need in needs])
    engine.load("frame", table if table.num_columns else pa.table({" ": pa.nulls(frame.rows, pa.string())}))
    engine.connection.execute("SET preserve_insertion_order = true")
    layout, reader = Layout(settings, settings.main_name), _FrameReader(engine, Path(), "X", Path())
    reader.find_columns(layout.source, ())
    for need in needs:
        if need.stored not in reader.cells and reader.columns.may_omit(need.column):
            reader.add_column(need.column)
        elif need.stored not in reader.cells:
            cause = f"no column {need.column!r}; {suggest(need.column, [*frame.columns, *reader.headers.values()])}"
            nested = reader.columns.why_nested(need.column)
            raise FrameError(f"X has {missing_column(need, reader.columns) if nested else cause}")
    plain = [Need("the model", need.column) for need in needs if need.stored in single_valued]
    refuse_lists(reader, [*layout.single_valued, *plain])
    staging = Staging(layout, reader, roles_in(layout, reader), where=False)
    staging.load(engine)
    if bad := quarantine.bad_rows(engine, reader, limit=1):
        raise FrameError(f"X: row {bad[0].position}: {bad[0].reason.partition('; if it is meant')[0]}")
    columns = {name: f"CAST(NULL AS {kind})" for name, kind in EVENT_COLUMNS.items()} | staging.events("", _POSITION)
    built_in = {name: f"CAST({sql} AS VARCHAR)" for name, (sql, _) in BUILT_IN_FIELDS.items()}
    rows = f"SELECT {select_list(columns)}, rowid AS row_number FROM staged"
    engine.define("events", f"SELECT *, {select_list(built_in)} FROM ({rows})")
    return set(map(stored_name, reader.columns.lists))


def rows_to_score(frame: Frame, settings: Settings, fields: Sequence[Field]) -> pa.Table:
    """The columns that the fields read, by stored name. Joined and synthesized ones must be in the frame too."""
    log, headers = settings.main_log, {stored_name(name): name for name in _names(settings, fields)}
    needs, selected = [], {}
    for column in dict.fromkeys(field.column for field in fields):
        if column == "user_id":
            users = log.headers("user")
            own, selected[column] = list(filter(frame.has, users)) or users, column
        elif column in BUILT_IN_FIELDS and not frame.has(column):
            own = [*log.headers("time"), *filter(frame.has, log.headers("serve_time"))] or [column]
            selected[column] = column
        else:
            own = [headers.get(column, column)]
            selected[column] = stored_name(own[0])
        needs += [Need("the model", name) for name in own]
    lists = {field.column for field in fields if field.is_list}
    with temporary_engine(settings) as engine:
        define_events(engine, frame, settings, needs, {selected[column] for column in selected.keys() - lists})
        return engine.query(f"SELECT {select_list(selected)} FROM events")


def _names(settings: Settings, fields: Sequence[Field]) -> list[str]:
    roles = (name for source in settings.sources.values() for name in source.headers(*source.columns))
    return [*roles, *settings.features.listed, *(field.name for field in fields)]
