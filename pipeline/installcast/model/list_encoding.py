"""The codes of a field that has several values a row."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from installcast.model.encoding import Bins, Codes, Vocabulary, split_dictionary
from installcast.schema.lists import item_value, list_items, list_values, sample_order


@dataclass(frozen=True)
class ListEncoder:
    """Each of a row's n values adds 1 / sqrt(n) to its code's multiplier. Unknown values count, and share code 0.

    An empty list has the one value '', so lists of one value are encoded as a plain field is.
    """

    vocabulary: Vocabulary
    separator: str | None
    max_values: int

    @classmethod
    def learn(cls, column: pa.Array, min_count: int, separator: str | None, max_values: int) -> Self:
        held, values = split_lists(column, separator, max_values)
        return cls(Vocabulary.learn(_flattened(held, values), min_count), separator, max_values)

    @property
    def size(self) -> int:
        return self.vocabulary.size

    def encode(self, column: pa.Array) -> csr_array:
        """The multipliers, of shape (rows, codes)."""
        held, values = split_lists(column, self.separator, self.max_values)
        lengths = np.diff(held.indptr)
        held.data = np.repeat(1 / np.sqrt(lengths), lengths)
        return recoded(held, self.vocabulary.encode(values)[held.indices], self.size)

    def cell_values(self, cell: Any) -> list[str]:
        """The values that count, of a Python list or of text. There is at least one."""
        return list_values(cell, self.separator, self.max_values) or [""]

    def encode_one(self, cell: Any) -> list[int]:
        """A code for each of `cell_values`, so 0 may repeat. Each has the multiplier `len(codes) ** -0.5`."""
        return list(map(self.vocabulary.encode_one, self.cell_values(cell)))

    def unknown_values(self, column: pa.Array) -> tuple[dict[str, int], int]:
        """The rows that hold each value that has no code, the commonest first, and the rows that hold any."""
        held, values = split_lists(column, self.separator, self.max_values)
        unknown = self.vocabulary.encode(values) == 0
        unknown[0] = False  # the empty list
        return self.vocabulary.unknown_values(_flattened(held, values)), int(np.count_nonzero(held @ unknown))

    def long_rows(self, column: pa.Array) -> int:
        """How many rows have more values than count."""
        return int(np.count_nonzero(np.diff(split_lists(column, self.separator, None)[0].indptr) > self.max_values))

    def label(self, code: int) -> str:
        return self.vocabulary.label(code)


Encoder = Vocabulary | Bins | ListEncoder
FieldCodes = Codes | csr_array  # a code for each row, or a list's multipliers


def split_lists(column: pa.Array, separator: str | None, max_values: int | None) -> tuple[csr_array, pa.Array]:
    """`cell_values` for a whole column: a true or false for each row and distinct value, and those values."""
    indices, cells = split_dictionary(column)
    used, cell_of_row = np.unique(indices, return_inverse=True)
    items = [list_items(cell, separator) for cell in cells.take(used).to_pylist()]
    flat = [item if type(item) is str else item_value(item) for item in chain.from_iterable(items)]
    spellings = pa.array(flat, pa.large_string()).dictionary_encode()
    spelt = list(map(item_value, spellings.dictionary.to_pylist()))
    values = ["", *sample_order(set(spelt) - {""})]
    position_of = {value: position for position, value in enumerate(values)}
    positions = np.array([position_of[value] for value in spelt], np.int32)[spellings.indices.to_numpy()]
    owners = np.repeat(np.arange(len(items)), [len(each) for each in items])[positions > 0]
    empty = np.flatnonzero(np.bincount(owners, minlength=len(items)) == 0)
    entries = np.append(owners, empty), np.append(positions[positions > 0], np.zeros_like(empty))
    held = csr_array((np.ones(len(entries[0]), np.bool_), entries), shape=(len(items), len(values)))
    if max_values:
        held.sort_indices()
        held.data = np.arange(held.nnz) - np.repeat(held.indptr[:-1], np.diff(held.indptr)) < max_values
        held.eliminate_zeros()
    return held[cell_of_row], pa.array(values, pa.string())


def recoded(matrix: csr_array, codes: Codes, size: int) -> csr_array:
    """The matrix with a new code for each entry. A row's entries of one code are added up."""
    result = csr_array((matrix.data, codes.astype(np.int32), matrix.indptr), (matrix.shape[0], size), copy=True)
    result.sum_duplicates()
    return result


def _flattened(held: csr_array, values: pa.Array) -> pa.Array:
    return pa.DictionaryArray.from_arrays(held.indices.astype(np.int32), values)
