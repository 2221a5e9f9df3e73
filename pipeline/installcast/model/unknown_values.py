"""Counting the values that models have no weight for, and finding known values that they nearly match."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from installcast.model.encoding import Bins
from installcast.model.list_encoding import ListEncoder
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
        self._any_rows: Counter[str] = Counter()  # a list's row can hold several unknown values
        self.long_lists: Counter[tuple[str, int]] = Counter()  # rows past the limit, by field and limit
        self._near_misses: dict[str, dict[str, str]] = defaultdict(dict)

    def add(self, model: Model, rows: pa.Table) -> None:
        counted = set()
        # A column's own field comes before its clusters, which speak for it only where it has none.
        for field in sorted(model.fields, key=lambda field: field.clusters is not None):
            encoder = model.encoders[field.name]
            if isinstance(encoder, Bins) or field.corrects or field.column in counted:
                continue
            counted.add(field.column)
            column = rows[field.column]
            if isinstance(encoder, ListEncoder):
                self.long_lists += Counter({(field.name, encoder.max_values): encoder.long_rows(column)})
                (unknown, count), encoder = encoder.unknown_values(column), encoder.vocabulary
            else:
                unknown = encoder.unknown_values(column)
                count = sum(unknown.values())
            if unknown:
                self._any_rows[field.name] += count
                self._rows[field.name].update(unknown)
                known = {loose_spelling(value): value for value in reversed(encoder.values) if value}
                self._near_misses[field.name] |= {
                    value: near for value in unknown if (near := known.get(loose_spelling(value)))
                }

    def columns(self) -> Iterator[UnknownColumn]:
        for name, rows in self._rows.items():
            near = self._near_misses[name]
            commonest_first = {value: near[value] for value in sorted(near, key=lambda value: -rows[value])}
            yield UnknownColumn(name, self._any_rows[name], len(rows), commonest_first)
