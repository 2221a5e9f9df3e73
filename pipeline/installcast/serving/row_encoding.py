"""From a row's values to the codes that the kernels take, with one dictionary lookup for each column."""

from array import array
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, count, groupby
from operator import not_
from typing import Any

import numpy as np

from installcast.model import Field, Model, Vocabulary
from installcast.registry import Release
from installcast.serving.ad_index import flat_codes
from installcast.serving.feature_tables import Joins, Row, Value
from installcast.serving.kernels import Integers
from installcast.serving.packing import Task, TaskField
from installcast.serving.request_parsing import RawValues, RequestLayout

_VALUES_KEPT, _LONGEST_KEPT = 8192, 64  # for each column; in characters
_INT64 = np.dtype(np.int64)
_JOIN = bytearray().join  # numba would compile again for the read-only array that bytes give

Seen = dict[tuple[int, Value], bytes]  # codes by the column's place and its value
# The request's name for each raw column; and for the others, by their tables, each run of places with its columns.
_Sources = tuple[list[Any], list[tuple[Joins, list[tuple[slice, list[str]]]]]]


@dataclass(frozen=True)
class TaskModel:
    release: Release
    model: Model
    joins: Joins


class _Column:
    """Encodes all the fields that read one column, and keeps the codes of the first values, which are common ones."""

    def __init__(self, name: str, fields: Sequence[tuple[Field, Model]]) -> None:
        self.name = name
        # None that would be named as unknown, or that parsing would change, since raw values are looked up here too.
        self.kept: dict[Value, bytes] = {}
        first = fields[0][1].encoders[fields[0][0].name]
        self.commonest = first.values[: _VALUES_KEPT // 2] if isinstance(first, Vocabulary) else ()
        self._has_number = any(field.numeric for field, _ in fields)
        self._encoders: list[Callable[[Any], Any]] = [model.encoders[field.name].encode_one for field, model in fields]
        # A synthesized field is rightly empty for a key with no history, and a correction lacks most values.
        self._watched = [None if name.startswith("s_") or field.corrects else field.name for field, _ in fields]
        self._has_list = any(field.is_list for field, _ in fields)

    def encode(self, value: Value, unknown: set[str]) -> bytes:
        known = codes = [encode(value) for encode in self._encoders]
        if self._has_list:
            known, codes = [max(code) if type(code) is list else code for code in codes], flat_codes(codes)
        encoded = array("q", codes).tobytes()
        if not all(known) and (names := [*filter(None, compress(self._watched, map(not_, known)))]):
            unknown.update(names)
        elif len(self.kept) < _VALUES_KEPT and (type(value) is not str or self._is_plain(value)):
            self.kept[value] = encoded
        return encoded

    def _is_plain(self, text: str) -> bool:
        return len(text) <= _LONGEST_KEPT and text.strip() == text and not (self._has_number and "," in text)


class RowEncoder:
    """Fills a row from the tables, and gives the codes of `fields`, in that order."""

    def __init__(self, served: Mapping[Task, TaskModel], only: Collection[TaskField] | None = None) -> None:
        self.fields: list[TaskField] = []
        self._joins: list[Joins] = []  # of each column
        self._columns: list[_Column] = []
        # Tasks that read the same tables have the row filled once.
        for joins, tasks in groupby(served, lambda task: served[task].joins):
            by_column: dict[str, list[tuple[Task, Field]]] = {}
            for task in tasks:
                for field in served[task].model.fields:
                    if only is None or (task, field.name) in only:
                        by_column.setdefault(field.column, []).append((task, field))
            self._joins += [joins] * len(by_column)
            for name, own in by_column.items():
                self.fields += [(task, field.name) for task, field in own]
                self._columns.append(_Column(name, [(field, served[task].model) for task, field in own]))
        self._kept = [column.kept for column in self._columns]
        self._all_in_row = self._sources({})

    @property
    def columns(self) -> set[str]:
        return {column.name for column in self._columns}

    def keep_commonest(self) -> None:
        """So that the first requests after a load are as quick as later ones."""
        for column in self._columns:
            for value in column.commonest:
                column.encode(value, set())

    def encode(self, row: Row, unknown: set[str], seen: Seen | None = None, raw: RawValues | None = None) -> Integers:
        """Adds to `unknown` the fields whose value, or all of whose values, a model has no weight for.

        The rows of one request share `seen`, so that its own values are encoded once, however long or rare.
        """
        values: list[Any]
        if raw is None:
            (names, from_row), values = self._all_in_row, [None] * len(self._kept)
        else:
            layout, features = raw
            names, from_row = layout.by_encoder.get(self) or self._sources_in(layout)
            values = [*map(features.get, names)]
        for joins, runs in from_row:
            cell = (joins.filled(row) if joins.tables else row).get
            for places, columns in runs:
                values[places] = map(cell, columns)
        try:
            found: list[Any] = [*map(dict.get, self._kept, values)]
        except TypeError:  # a raw value that is no cell, which parsing will say
            found = [None] * len(values)
        if not all(found):
            seen = {} if seen is None else seen
            for place in compress(count(), map(not_, found)):
                column, value = self._columns[place], values[place]
                if raw and (name := names[place]) is not None:
                    value = raw[0].parse(column.name, name, value)
                if (key := (place, value)) not in seen:
                    seen[key] = column.kept.get(value) or column.encode(value, unknown)
                found[place] = seen[key]
        return np.frombuffer(_JOIN(found), _INT64)

    def _sources_in(self, layout: RequestLayout) -> _Sources:
        layout.by_encoder[self] = sources = self._sources(layout.raw)
        return sources

    def _sources(self, raw: Mapping[str, str]) -> _Sources:
        names, from_row = [raw.get(column.name) for column in self._columns], []
        for joins, places in groupby([at for at, name in enumerate(names) if name is None], self._joins.__getitem__):
            runs = []
            for _, run in groupby(enumerate(places), lambda numbered: numbered[1] - numbered[0]):
                own = [place for _, place in run]
                runs.append((slice(own[0], own[-1] + 1), [self._columns[place].name for place in own]))
            from_row.append((joins, runs))
        return names, from_row
