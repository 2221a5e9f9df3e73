"""Joined tables and feature snapshots in memory, read by any spelling of a key, as `join_lookups` reads them in SQL."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from installcast.lake import ADMITTED, Lake, Manifest
from installcast.model import Lookup
from installcast.model.encoding import split_dictionary
from installcast.model.id_spellings import IdMap, canonical_ids, preferred_spellings
from installcast.registry.ad_changes import AdChanges
from installcast.schema.errors import DamagedError
from installcast.serving import id_index
from installcast.serving.auction import PAUSED
from installcast.serving.id_index import IdIndex

Value = str | float | None
Row = dict[str, Value]  # by stored name


class _ManyValues:
    """A column's distinct values, where there are too many to be Python objects."""

    def __init__(self, values: pa.Array) -> None:
        self._values = values

    def __getitem__(self, position: int) -> Value:
        value: Value = self._values[position].as_py()
        return value


class FeatureTable:
    def __init__(self, lookup: Lookup, manifest: Manifest | None, unchanged: pa.Table, changes: AdChanges) -> None:
        self.lookup, self.manifest, self.changes = lookup, manifest, changes
        self._unchanged = unchanged if is_of_ads(lookup) else None
        stored = _changed(unchanged, changes) if changes else unchanged
        self.keys = stored[lookup.key].combine_chunks()
        # A request may name thousands of ads, so they always get the quicker lookup.
        is_large = len(self.keys) > id_index.MOST_IN_A_DICTIONARY and not is_of_ads(lookup)
        self.position_of = (IdIndex.of if is_large else IdMap)(self.keys, np.arange(len(self.keys)), default=-1)
        # Each distinct value is stored once, and a row is a few numbers that lie together.
        self._cells = np.empty((len(self.keys), len(lookup.columns)), np.int32)
        self._distinct: list[pa.Array] = []
        for position, column in enumerate(lookup.columns):
            self._cells[:, position], distinct = split_dictionary(stored[column])
            self._distinct.append(distinct)
        self._values = [
            _ManyValues(distinct) if len(distinct) > id_index.MOST_IN_A_DICTIONARY else distinct.to_pylist()
            for distinct in self._distinct
        ]

    @cached_property
    def columns(self) -> pa.Table:
        cells = [distinct.take(own) for distinct, own in zip(self._distinct, self._cells.T, strict=True)]
        return pa.table([self.keys, *cells], ["", *self.lookup.columns]).remove_column(0)

    @classmethod
    def read(cls, lake: Lake, lookup: Lookup, manifest: Manifest | None, changes: AdChanges) -> "FeatureTable":
        """With no manifest the table is empty, as it was in training on such a day."""
        return cls(lookup, manifest, _read(lake, lookup, manifest), changes)

    def with_changes(self, changes: AdChanges) -> "FeatureTable":
        if self._unchanged is None or changes == self.changes:
            return self
        return FeatureTable(self.lookup, self.manifest, self._unchanged, changes)

    def fill(self, row: Row) -> None:
        """Add this table's columns to the row. A value that the row has already stays."""
        key = row.get(self.lookup.on)
        position = self.position_of[key if key is None or type(key) is str else str(key)]
        if position >= 0:
            cells = self._cells[position].tolist()
            for column, values, cell in zip(self.lookup.columns, self._values, cells, strict=True):
                if column not in row:
                    row[column] = values[cell]

    def positions(self, keys: Iterable[str | None]) -> NDArray[np.intp]:
        """-1 for a key that is not here."""
        return np.fromiter(map(self.position_of.__getitem__, keys), np.intp)

    def join(self, rows: pa.Table) -> pa.Table:
        """As `fill`, for rows that have the column by which this table is looked up."""
        found = self.positions(rows[self.lookup.on].cast(pa.string()).to_pylist())
        positions = pa.array(found, mask=found < 0)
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


def is_of_ads(lookup: Lookup) -> bool:
    return lookup.kind == ADMITTED.path("ads")


def _changed(ads: pa.Table, changes: AdChanges) -> pa.Table:
    key = ads.column_names[0]
    ids = canonical_ids(ads[key].combine_chunks())
    is_changed = pc.is_in(ids, pa.array(list(changes), pa.string()))
    rows = dict(zip(ids.filter(is_changed).to_pylist(), ads.filter(is_changed).to_pylist(), strict=True))
    changed = [
        rows.get(ad, {key: ad}) | change.columns | {PAUSED: PAUSED if change.paused else None}
        for ad, change in changes.items()
    ]
    as_text = pa.schema([(name, pa.string()) for name in ads.column_names])
    return pa.concat_tables([ads.filter(pc.invert(is_changed)), pa.Table.from_pylist(changed, as_text)]).sort_by(key)


def _read(lake: Lake, lookup: Lookup, manifest: Manifest | None) -> pa.Table:
    """A row an id, sorted by key. Fractions stay numbers and all else is text, as the encoders will read them."""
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
    keys = table[lookup.key].cast(pa.string()).fill_null("").combine_chunks()
    table = table.set_column(0, lookup.key, keys)
    if not (ids := canonical_ids(keys)).equals(keys):
        chosen = preferred_spellings(keys, ids)
        table, ids = table.take(chosen), ids.take(chosen)
    return table.filter(pc.not_equal(ids, "")).sort_by(lookup.key)
