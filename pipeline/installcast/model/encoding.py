"""Raw values to codes. Training, `predict` and the ranker all encode here. Code 0 is unknown, pruned or missing."""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from installcast.solver import narrow

Codes = NDArray[Any]


class _CodeOf(dict[str | None, int]):
    def __missing__(self, _unknown: str | None) -> int:
        return 0


@dataclass(frozen=True)
class Vocabulary:
    """Text values and their codes. An empty value counts as the text ''. Values of one cluster share a code."""

    values: tuple[str, ...]
    codes: NDArray[np.int32]

    @classmethod
    def learn(cls, column: pa.Array, min_count: int) -> Self:
        """Keep the values seen `min_count` times, the commonest first so that hot weights lie together in memory."""
        indices, dictionary = split_dictionary(column)
        seen = pa.table({"value": _as_text(dictionary), "rows": np.bincount(indices, minlength=len(dictionary))})
        counts = seen.group_by("value").aggregate([("rows", "sum")])
        kept = counts.filter(pc.field("rows_sum") >= min_count)
        values = kept.sort_by([("rows_sum", "descending"), ("value", "ascending")])["value"].to_pylist()
        return cls(tuple(values), np.arange(1, len(values) + 1, dtype=np.int32))

    @cached_property
    def size(self) -> int:
        return int(self.codes.max(initial=0)) + 1

    def encode(self, column: pa.Array) -> Codes:
        indices, dictionary = split_dictionary(column)
        positions = pc.index_in(_as_text(dictionary), value_set=self._value_set).fill_null(len(self.values))
        codes: Codes = narrow(np.append(self.codes, 0)[positions.to_numpy()], self.size)[indices]
        return codes

    @cached_property
    def encode_one(self) -> Callable[[str | None], int]:
        """A dictionary's own lookup, since the ranker calls it for every field of every request."""
        code_of = _CodeOf(zip(self.values, self.codes.tolist(), strict=True))
        code_of[None] = code_of[""]
        return code_of.__getitem__

    def label(self, code: int) -> str:
        """The code's commonest value."""
        return self.values[int(np.argmax(self.codes == code))] if code else "(other)"

    @cached_property
    def _value_set(self) -> pa.Array:
        return pa.array(self.values, pa.string())


@dataclass(frozen=True)
class Bins:
    """A number's code is 1 plus the count of edges at or below it."""

    edges: tuple[float, ...]

    @classmethod
    def learn(cls, column: pa.Array, bins: int) -> Self:
        """Cut just above exact quantiles, so that a value which fills many rows, such as 0, ends its own bin."""
        numbers = as_numbers(column)
        numbers = np.sort(numbers[np.isfinite(numbers)])
        if not len(numbers):
            return cls(())
        quantiles = numbers[len(numbers) * np.arange(1, bins) // bins]
        above = np.unique(np.searchsorted(numbers, quantiles, side="right"))
        repeated = np.searchsorted(numbers, quantiles[:-1][quantiles[:-1] == quantiles[1:]])
        cuts = np.union1d(above, repeated)
        cuts = cuts[(cuts > 0) & (cuts < len(numbers))]
        # Midway between neighbours, so that a number rounded differently on its way to the ranker keeps its bin.
        return cls(tuple(np.unique(numbers[cuts - 1] / 2 + numbers[cuts] / 2).tolist()))

    @property
    def size(self) -> int:
        return len(self.edges) + 2

    def encode(self, column: pa.Array) -> Codes:
        numbers = as_numbers(column)
        codes = np.searchsorted(self.edges, numbers, side="right") + 1
        return narrow(np.where(np.isnan(numbers), 0, codes), self.size)

    def encode_one(self, value: str | float | None) -> int:
        number = _as_number(value)
        return 0 if math.isnan(number) else bisect_right(self.edges, number) + 1

    def label(self, code: int) -> str:
        bounds = (-math.inf, *self.edges, math.inf)
        return f"{bounds[code - 1]:g} to {bounds[code]:g}" if code else "(missing)"


Encoder = Vocabulary | Bins


def split_dictionary(column: pa.Array | pa.ChunkedArray) -> tuple[NDArray[np.int32], pa.Array]:
    """A column as indices into its distinct values, of which the last is the empty one."""
    if not pa.types.is_dictionary(column.type):
        column = column.dictionary_encode()
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    dictionary = pa.concat_arrays([column.dictionary, pa.nulls(1, column.dictionary.type)])
    return column.indices.cast(pa.int32()).fill_null(len(dictionary) - 1).to_numpy(), dictionary


def _as_text(values: pa.Array) -> pa.Array:
    return values.cast(pa.string()).fill_null("")


def as_numbers(column: pa.Array) -> NDArray[np.float64]:
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return np.asarray(column.to_numpy(zero_copy_only=False), dtype=np.float64)
    indices, dictionary = split_dictionary(column)
    return np.array([_as_number(value) for value in dictionary.to_pylist()], dtype=np.float64)[indices]


def _as_number(value: str | float | None) -> float:
    try:
        return math.nan if value is None else float(value)
    except ValueError:
        return math.nan
