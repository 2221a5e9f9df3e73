"""What the solver takes and gives: coded fields, and one weight for each code."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from installcast.schema.mapped import take

Codes = NDArray[np.integer[Any]]


def narrow(codes: Codes, size: int) -> Codes:
    """Hold codes below `size` in the narrowest of uint8, uint16 and int32."""
    return np.ascontiguousarray(codes, np.uint8 if size <= 2**8 else np.uint16 if size <= 2**16 else np.int32)


@dataclass(frozen=True)
class Design:
    """A one-hot design matrix, stored as one column of codes a field: `0 <= columns[f][row] < sizes[f]`.

    A list field has several codes a row, so it is kept apart in `lists`, as a sparse matrix of shape (rows, codes)
    whose entries multiply the codes' weights.
    """

    names: tuple[str, ...]
    columns: tuple[Codes, ...]
    sizes: tuple[int, ...]
    lists: Mapping[str, csr_array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not len(self.names) == len(self.columns) == len(self.sizes):
            raise ValueError("a design needs one name, one column and one size for each field")
        shapes = [column.shape for column in self.columns] + [matrix.shape[:1] for matrix in self.lists.values()]
        if any(shape != (self.rows,) for shape in shapes):
            raise ValueError("the columns of a design must be flat and equally long")

    @classmethod
    def of(cls, codes: Mapping[str, Codes | csr_array], sizes: Mapping[str, int]) -> "Design":
        """From columns and lists alike, by name."""
        lists = {name: matrix for name, matrix in codes.items() if isinstance(matrix, csr_array)}
        names = tuple(name for name in codes if name not in lists)
        return cls(names, tuple(codes[name] for name in names), tuple(sizes[name] for name in names), lists)

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of the columns, then of the lists."""
        return (*self.names, *self.lists)

    @property
    def rows(self) -> int:
        """The number of rows, which is 0 when there are no fields."""
        return next((int(column.shape[0]) for column in (*self.columns, *self.lists.values())), 0)

    def column(self, name: str) -> Codes:
        return self.columns[self.names.index(name)]

    def codes(self, name: str) -> Codes | csr_array:
        """A field's column, or a list's matrix."""
        return self.lists[name] if name in self.lists else self.column(name)

    def size(self, name: str) -> int:
        return int(self.lists[name].shape[1]) if name in self.lists else self.sizes[self.names.index(name)]

    def lookup(self, name: str, table: NDArray[np.float64], power: int = 1) -> NDArray[np.float64]:
        """Each row's entry of `table`, by its code. A list sums its entries, times their multipliers to a power."""
        if name in self.lists:
            return np.asarray(self.lists[name].power(power) @ table)
        return table.take(self.column(name), axis=0)

    def take(self, rows: NDArray[Any] | slice) -> "Design":
        """Keep the rows picked by positions, a mask or a slice."""
        if isinstance(rows, np.ndarray) and rows.dtype == np.bool_ and len(rows) == self.rows:
            rows = np.flatnonzero(rows)  # Scan the mask once, not once a field.
        lists = {name: matrix[rows] for name, matrix in self.lists.items()}
        return Design(self.names, tuple(take(column, rows) for column in self.columns), self.sizes, lists)

    def select(self, names: Iterable[str]) -> "Design":
        """Keep the named fields, in the order given."""
        wanted = tuple(names)
        kept = tuple(name for name in wanted if name not in self.lists)
        lists = {name: self.lists[name] for name in wanted if name in self.lists}
        return Design(kept, tuple(map(self.column, kept)), tuple(map(self.size, kept)), lists)

    def __add__(self, other: "Design") -> "Design":
        lists = {**self.lists, **other.lists}
        return Design(self.names + other.names, self.columns + other.columns, self.sizes + other.sizes, lists)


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
