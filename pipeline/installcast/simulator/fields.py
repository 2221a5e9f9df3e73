"""Categorical fields, held as codes until they are written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Codes = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Times = NDArray[np.datetime64]


@dataclass(frozen=True)
class Categorical:
    """One code a row, and the value that each code stands for."""

    codes: Codes
    labels: pa.Array

    def take(self, rows: Codes) -> "Categorical":
        return Categorical(self.codes[rows], self.labels)

    def values(self) -> pa.Array:
        return self.labels.take(self.codes)


def take_rows(fields: Mapping[str, Categorical], rows: Codes) -> dict[str, Categorical]:
    return {name: field.take(rows) for name, field in fields.items()}


def decode(fields: Mapping[str, Categorical]) -> dict[str, pa.Array]:
    return {name: field.values() for name, field in fields.items()}


def numbered(prefix: str, count: int) -> pa.Array:
    return pa.array([f"{prefix}{number}" for number in range(count)])


def draw_field(
    random: np.random.Generator, labels: Sequence[object], rows: int, shares: Sequence[float] | None = None
) -> Categorical:
    """Draw a value for each row; all values are equally likely unless `shares` says otherwise."""
    return Categorical(random.choice(len(labels), size=rows, p=shares), pa.array(labels))


def long_tail(count: int) -> Floats:
    """Shares in proportion to (rank + 3)^-1.2: of 2,000 values, the first has 7% and the first hundred 68%."""
    weights = (np.arange(1, count + 1) + 3.0) ** -1.2
    return np.asarray(weights / weights.sum())


def draw_long_tail(random: np.random.Generator, count: int, rows: int) -> Codes:
    return random.choice(count, size=rows, p=long_tail(count))
