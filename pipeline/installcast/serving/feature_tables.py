"""Joined tables and feature snapshots in memory, read by key."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from installcast.lake import Lake, Manifest
from installcast.model import Lookup
from installcast.model.encoding import split_dictionary
from installcast.schema.errors import DamagedError

Value = str | float | None
Row = dict[str, Value]  # by stored name


class FeatureTable:
    def __init__(self, lake: Lake, lookup: Lookup, manifest: Manifest | None) -> None:
        """With no manifest the table is empty, as it was in training on such a day."""
        self.lookup, self.manifest = lookup, manifest
        stored = _read(lake, lookup, manifest)
        self.keys = stored[lookup.key]
        self.columns = stored.select(lookup.columns)
        self.position_of: dict[Value, int] = dict(zip(self.keys.to_pylist(), range(len(self.keys)), strict=True))
        # Each distinct value is one Python object, and a row is a few numbers that lie together.
        self._cells = np.empty((len(self.keys), len(lookup.columns)), np.int32)
        self._values: list[Value] = []
        for position, column in enumerate(self.columns.columns):
            indices, distinct = split_dictionary(column)
            self._cells[:, position] = indices + len(self._values)
            self._values += distinct.to_pylist()

    def fill(self, row: Row) -> None:
        """Add this table's columns to the row. A value that the row has already stays."""
        position = self.position_of.get(row.get(self.lookup.on))
        if position is not None:
            values = self._values
            for column, cell in zip(self.lookup.columns, self._cells[position].tolist(), strict=True):
                if column not in row:
                    row[column] = values[cell]

    def join(self, rows: pa.Table) -> pa.Table:
        """As `fill`, for rows that have the column by which this table is looked up."""
        positions = pc.index_in(rows[self.lookup.on].cast(pa.string()), value_set=self.keys.combine_chunks())
        for column in self.lookup.columns:
            if column not in rows.column_names:
                rows = rows.append_column(column, self.columns[column].take(positions))
        return rows


@dataclass(frozen=True)
class Joins:
    """A model's tables, in the order in which they apply."""

    tables: Sequence[FeatureTable]

    def filled(self, row: Row) -> Row:
        row = row.copy()
        for table in self.tables:
            table.fill(row)
        return row

    def joined(self, ads: pa.Table) -> pa.Table:
        """The ads with all that can be looked up from their own columns."""
        for table in self.tables:
            if table.lookup.on in ads.column_names:
                ads = table.join(ads)
        return ads


def _read(lake: Lake, lookup: Lookup, manifest: Manifest | None) -> pa.Table:
    """Sorted by key. Fractions stay numbers and all else is text, which is how the encoders will read them."""
    names = list(dict.fromkeys((lookup.key, *lookup.columns)))
    try:
        parts = []
        for path in lake.paths([manifest] if manifest else [], lookup.table):
            with pq.ParquetFile(path) as file:
                parts.append(file.read([name for name in names if name in file.schema_arrow.names]))
                parts[-1].validate(full=True)
        stored = pa.concat_tables(parts, promote_options="default") if parts else pa.table({})
    except (OSError, pa.ArrowException) as error:
        assert manifest is not None
        raise DamagedError(f"{manifest.name} is missing or damaged: {str(error).splitlines()[0]}") from None
    columns = {name: stored[name] if name in stored.column_names else pa.nulls(stored.num_rows) for name in names}
    table = pa.table(
        {
            name: cells if pa.types.is_floating(cells.type) else cells.cast(pa.string())
            for name, cells in columns.items()
        }
    )
    return table.filter(pc.field(lookup.key).is_valid()).sort_by(lookup.key)
