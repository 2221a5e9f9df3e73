"""The codes of a cross, made from the codes of its fields."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from installcast.model.encoding import Codes
from installcast.model.list_encoding import FieldCodes, recoded
from installcast.solver import narrow
from installcast.solver.kernels import kernel

# Up to this many possible pairs, a table indexed by both codes is quicker than searching.
_DENSE_CELLS = 1 << 22


@dataclass(frozen=True)
class CrossEncoder:
    """Code i + 1 is `keys[i]`, which is first << 32 | last, in rising order. Other combinations get 0.

    `last` is the last field's code. `first` is the first field's, or with more than two fields the code that `prefix`
    gives to all but the last. One of the fields may be a list: each of its values is then crossed, with its multiplier.
    """

    keys: NDArray[np.int64]
    prefix: "CrossEncoder | None" = None

    @classmethod
    def learn(cls, *columns: FieldCodes, min_count: int) -> Self:
        *leading, last = _by_entry(columns)
        prefix = cls.learn(*leading, min_count=min_count) if len(leading) > 1 else None
        first = prefix.encode(*leading) if prefix else leading[0]
        height, width = _extent(first), _extent(last)
        if height * width <= _DENSE_CELLS:
            keys = _keys(*np.divmod(np.flatnonzero(np.bincount(_cells(first, last, width)) >= min_count), width))
        else:
            keys, counts = np.unique(_keys(first, last), return_counts=True)
            keys = keys[counts >= min_count]
        return cls(keys[keys >> 32 > 0] if prefix else keys, prefix)  # a rare prefix is in no frequent combination

    @property
    def size(self) -> int:
        return len(self.keys) + 1

    def field_codes(self) -> tuple[NDArray[np.int64], ...]:
        """Each field's codes behind codes 1 to size - 1, which are in lexical order."""
        first, last = self.keys >> 32, self.keys & 0xFFFFFFFF
        return (*(codes[first - 1] for codes in self.prefix.field_codes()), last) if self.prefix else (first, last)

    def encode(self, *columns: FieldCodes) -> FieldCodes:
        codes, matrix = self._encode(*_by_entry(columns)), _list_among(columns)
        return codes if matrix is None else recoded(matrix, codes, self.size)

    def _encode(self, *columns: Codes) -> Codes:
        first, last = (self.prefix._encode(*columns[:-1]), columns[-1]) if self.prefix else columns
        known_first, known_last = self.keys >> 32, self.keys & 0xFFFFFFFF
        height, width = max(_extent(first), _extent(known_first)), max(_extent(last), _extent(known_last))
        if height * width > _DENSE_CELLS:
            starts = np.append(0, np.cumsum(np.bincount(known_first, minlength=height)))
            return narrow(
                _search(first.astype(np.int32), last.astype(np.int32), starts, known_last.astype(np.int32)), self.size
            )
        table = narrow(np.zeros(height * width, np.int32), self.size)
        table[_cells(known_first, known_last, width)] = np.arange(1, self.size)
        codes: Codes = table.take(_cells(first, last, width))
        return codes

    def arrays(self, name: str = "pairs") -> dict[str, NDArray[Any]]:
        return {name: self.keys} | (self.prefix.arrays(f"prefix_{name}") if self.prefix else {})

    @classmethod
    def from_arrays(cls, fields: int, array: Callable[[str], NDArray[Any]], name: str = "pairs") -> Self | None:
        return cls(array(name), cls.from_arrays(fields - 1, array, f"prefix_{name}")) if fields > 1 else None


@kernel
def _search(first: Codes, last: Codes, starts: NDArray[np.int64], known_last: Codes) -> Codes:
    """By bisection among the known pairs of each row's `first`, which lie from `starts[first]` to the next start."""
    codes = np.zeros(len(first), np.int32)
    for row in range(len(first)):
        low = starts[first[row]]
        count = starts[first[row] + 1] - low
        while count > 1:
            half = count >> 1
            low += half * (known_last[low + half] <= last[row])
            count -= half
        if count and known_last[low] == last[row]:
            codes[row] = low + 1
    return codes


def _list_among(columns: Sequence[FieldCodes]) -> csr_array | None:
    lists = [column for column in columns if isinstance(column, csr_array)]
    if len(lists) > 1:
        raise ValueError("a cross can have only one list field")
    return lists[0] if lists else None


def _by_entry(columns: Sequence[FieldCodes]) -> list[Codes]:
    """With a list among them, each column has one code for each of the list's entries."""
    if (matrix := _list_among(columns)) is None:
        return list(columns)
    return [matrix.indices if column is matrix else np.repeat(column, np.diff(matrix.indptr)) for column in columns]


def _extent(codes: Codes) -> int:
    return int(codes.max(initial=0)) + 1


def _cells(first: Codes, last: Codes, width: int) -> NDArray[np.intp]:
    cells = first.astype(np.intp)
    cells *= width
    cells += last
    return cells


def _keys(first: Codes, last: Codes) -> NDArray[np.int64]:
    return np.asarray(first.astype(np.int64) << 32 | last.astype(np.int64), np.int64)
