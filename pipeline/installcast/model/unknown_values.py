"""Counting the values that models have no weight for, and finding known values that they nearly match."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from installcast.model.encoding import Vocabulary
from installcast.model.scorer import Model
from installcast.schema.near_misses import loose_spelling


@dataclass(frozen=True)
class UnknownColumn:
    column: str  # as the settings spell it
    rows: int
    values: int
    near_misses: dict[str, str]  # the known value for each unknown one, the commonest first


class UnknownValues:
    """A running count over the rows that one task's models score. Numeric fields and empty cells are not counted."""

    def __init__(self) -> None:
        self._rows: dict[str, Counter[str]] = defaultdict(Counter)
        self._near_misses: dict[str, dict[str, str]] = defaultdict(dict)

    def add(self, model: Model, rows: pa.Table) -> None:
        counted = set()
        # A column's own field comes before its clusters, which speak for it only where it has none.
        for field in sorted(model.fields, key=lambda field: field.clusters is not None):
            encoder = model.encoders[field.name]
            if not isinstance(encoder, Vocabulary) or field.column in counted:
                continue
            counted.add(field.column)
            if unknown := encoder.unknown_values(rows[field.column]):
                self._rows[field.name].update(unknown)
                known = {loose_spelling(value): value for value in reversed(encoder.values) if value}
                self._near_misses[field.name] |= {
                    value: near for value in unknown if (near := known.get(loose_spelling(value)))
                }

    def columns(self) -> Iterator[UnknownColumn]:
        for name, rows in self._rows.items():
            near = self._near_misses[name]
            commonest_first = {value: near[value] for value in sorted(near, key=lambda value: -rows[value])}
            yield UnknownColumn(name, rows.total(), len(rows), commonest_first)
