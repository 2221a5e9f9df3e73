"""The codes of a cross, made from the codes of its two fields."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from installcast.model.encoding import Codes
from installcast.solver import narrow

# Up to this many possible pairs, a table indexed by both codes is quicker than hashing.
_DENSE_CELLS = 1 << 22


@dataclass(frozen=True)
class CrossEncoder:
    """Code i + 1 is the pair `keys[i]`, which is first << 32 | second, in rising order. Other pairs get 0."""

    keys: NDArray[np.int64]

    @classmethod
    def learn(cls, first: Codes, second: Codes, min_count: int) -> Self:
        height, width = _extent(first), _extent(second)
        if height * width <= _DENSE_CELLS:
            cells = np.flatnonzero(np.bincount(_cells(first, second, width)) >= min_count)
            return cls(_keys(*np.divmod(cells, width)))
        keys, counts = np.unique(_keys(first, second), return_counts=True)
        return cls(keys[counts >= min_count])

    @property
    def size(self) -> int:
        return len(self.keys) + 1

    def pairs(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The two fields' codes behind codes 1 to size - 1."""
        return self.keys >> 32, self.keys & 0xFFFFFFFF

    def encode(self, first: Codes, second: Codes) -> Codes:
        known_first, known_second = self.pairs()
        height, width = max(_extent(first), _extent(known_first)), max(_extent(second), _extent(known_second))
        if height * width > _DENSE_CELLS:
            positions = pc.index_in(pa.array(_keys(first, second)), value_set=pa.array(self.keys))
            return narrow(positions.fill_null(-1).to_numpy() + 1, self.size)
        table = narrow(np.zeros(height * width, np.int32), self.size)
        table[_cells(known_first, known_second, width)] = np.arange(1, self.size)
        codes: Codes = table.take(_cells(first, second, width))
        return codes


def _extent(codes: Codes) -> int:
    return int(codes.max(initial=0)) + 1


def _cells(first: Codes, second: Codes, width: int) -> NDArray[np.intp]:
    cells = first.astype(np.intp)
    cells *= width
    cells += second
    return cells


def _keys(first: Codes, second: Codes) -> NDArray[np.int64]:
    return np.asarray(first.astype(np.int64) << 32 | second.astype(np.int64), np.int64)
