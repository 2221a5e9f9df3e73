"""What the solver takes and gives: coded fields, and one weight for each code."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.integer[Any]]


def narrow(codes: Codes, size: int) -> Codes:
    """Hold codes below `size` in the narrowest of uint8, uint16 and int32."""
    return np.ascontiguousarray(codes, np.uint8 if size <= 2**8 else np.uint16 if size <= 2**16 else np.int32)


@dataclass(frozen=True)
class Design:
    """A one-hot design matrix, stored as one column of codes a field: `0 <= columns[f][row] < sizes[f]`."""

    names: tuple[str, ...]
    columns: tuple[Codes, ...]
    sizes: tuple[int, ...]

    def __post_init__(self) -> None:
        if not len(self.names) == len(self.columns) == len(self.sizes):
            raise ValueError("a design needs one name, one column and one size for each field")
        if any(column.shape != (self.rows,) for column in self.columns):
            raise ValueError("the columns of a design must be flat and equally long")

    @property
    def rows(self) -> int:
        """The number of rows, which is 0 when there are no fields."""
        return len(self.columns[0]) if self.columns else 0

    def column(self, name: str) -> Codes:
        return self.columns[self.names.index(name)]

    def size(self, name: str) -> int:
        return self.sizes[self.names.index(name)]

    def take(self, rows: NDArray[Any] | slice) -> "Design":
        """Keep the rows picked by positions, a mask or a slice."""
        if isinstance(rows, np.ndarray) and rows.dtype == np.bool_ and len(rows) == self.rows:
            rows = np.flatnonzero(rows)  # Scan the mask once, not once a field.
        return Design(self.names, tuple(column[rows] for column in self.columns), self.sizes)

    def select(self, names: Iterable[str]) -> "Design":
        """Keep the named fields, in the order given."""
        kept = tuple(names)
        return Design(kept, tuple(map(self.column, kept)), tuple(map(self.size, kept)))

    def __add__(self, other: "Design") -> "Design":
        return Design(self.names + other.names, self.columns + other.columns, self.sizes + other.sizes)


@dataclass(frozen=True)
class Fit:
    """A fitted model. `weights[f]` has shape (sizes[f],), in the order of the design's fields."""

    intercept: float
    weights: tuple[NDArray[np.float64], ...]
    sweeps: int
    converged: bool

    def margins(self, design: Design) -> NDArray[np.float64]:
        """Log odds of shape (design.rows,), without any offsets."""
        margins = np.full(design.rows, self.intercept)
        for weights, codes in zip(self.weights, design.columns, strict=True):
            margins += weights.take(codes)
        return margins
