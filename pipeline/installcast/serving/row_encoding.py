"""From a row's values to the codes that the kernels take, with one dictionary lookup for each column."""

from array import array
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, count, groupby
from operator import not_
from typing import Any

import numpy as np

from installcast.model import Field, Model
from installcast.registry import Release
from installcast.serving.ad_index import flat_codes
from installcast.serving.feature_tables import Joins, Row, Value
from installcast.serving.kernels import Integers
from installcast.serving.packing import Task, TaskField

_VALUES_KEPT, _LONGEST_KEPT = 4096, 64  # for each column; in characters
_JOIN = bytearray().join  # numba would compile again for the read-only array that bytes give

Seen = dict[tuple[int, Value], bytes]  # codes by the column's place and its value


@dataclass(frozen=True)
class TaskModel:
    release: Release
    model: Model
    joins: Joins


class _Column:
    """Encodes all the fields that read one column, and keeps the codes of the first values, which are common ones."""

    def __init__(self, name: str, fields: Sequence[tuple[Field, Model]]) -> None:
        self.kept: dict[Value, bytes] = {}  # none that would be named as unknown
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
        elif len(self.kept) < _VALUES_KEPT and not (type(value) is str and len(value) > _LONGEST_KEPT):
            self.kept[value] = encoded
        return encoded


class RowEncoder:
    """Fills a row from the tables, and gives the codes of `fields`, in that order."""

    def __init__(self, served: Mapping[Task, TaskModel], only: Collection[TaskField] | None = None) -> None:
        self.fields: list[TaskField] = []
        self._parts: list[tuple[Joins, list[str]]] = []
        self._columns: list[_Column] = []
        # Tasks that read the same tables have the row filled once.
        for joins, tasks in groupby(served, lambda task: served[task].joins):
            by_column: dict[str, list[tuple[Task, Field]]] = {}
            for task in tasks:
                for field in served[task].model.fields:
                    if only is None or (task, field.name) in only:
                        by_column.setdefault(field.column, []).append((task, field))
            self._parts.append((joins, list(by_column)))
            for name, own in by_column.items():
                self.fields += [(task, field.name) for task, field in own]
                self._columns.append(_Column(name, [(field, served[task].model) for task, field in own]))
        self._kept = [column.kept for column in self._columns]

    def encode(self, row: Row, unknown: set[str], seen: Seen | None = None) -> Integers:
        """Adds to `unknown` the fields whose value, or all of whose values, a model has no weight for.

        The rows of one request share `seen`, so that its own values are encoded once, however long or rare.
        """
        values: list[Value] = []
        for joins, columns in self._parts:
            values += map((joins.filled(row) if joins.tables else row).get, columns)
        found: list[Any] = [*map(dict.get, self._kept, values)]
        if not all(found):
            seen = {} if seen is None else seen
            for place in compress(count(), map(not_, found)):
                if (key := (place, values[place])) not in seen:
                    seen[key] = self._columns[place].encode(values[place], unknown)
                found[place] = seen[key]
        return np.frombuffer(_JOIN(found), np.int64)
