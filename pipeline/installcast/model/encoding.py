"""Raw values to codes. Training, `predict` and the ranker all encode here. Code 0 is unknown, pruned or missing."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from installcast.model.id_spellings import IdMap, canonical_ids, with_canonical_ids
from installcast.solver import narrow

Codes = NDArray[Any]

_FEW_VALUES = 100  # Python has looked this many up before Arrow's calls have started


@dataclass(frozen=True)
class Vocabulary:
    """Text values and their codes. An empty value counts as the text ''.

    Spellings of one id share a code, as do the values of one cluster. Encoding tries the exact text before the
    canonical id, since older models have a code for each spelling.
    """

    values: tuple[str, ...]
    codes: NDArray[np.int32]

    @classmethod
    def learn(cls, column: pa.Array, min_count: int) -> Self:
        """Keep the ids seen `min_count` times, the commonest first so that hot weights lie together in memory."""
        counts = _value_counts(column)
        ids = canonical_ids(counts["value"].combine_chunks())
        if ids.equals(counts["value"].combine_chunks()):
            counts = counts.append_column("id_rows", counts["rows"]).append_column("first", counts["value"])
        else:
            grouped = counts.append_column("id", ids).group_by("id").aggregate([("rows", "sum"), ("value", "min")])
            own = grouped.take(pc.index_in(ids, value_set=grouped["id"]))
            counts = counts.append_column("id_rows", own["rows_sum"]).append_column("first", own["value_min"])
        kept = counts.filter(pc.field("id_rows") >= min_count).sort_by(
            [("id_rows", "descending"), ("first", "ascending"), ("rows", "descending"), ("value", "ascending")]
        )
        starts = np.ones(kept.num_rows, np.int32)
        starts[1:] = pc.not_equal(kept["first"][1:], kept["first"][:-1]).to_numpy() if kept.num_rows > 1 else 1
        return cls(tuple(kept["value"].to_pylist()), np.cumsum(starts, dtype=np.int32))

    @cached_property
    def size(self) -> int:
        return int(self.codes.max(initial=0)) + 1

    def encode(self, column: pa.Array) -> Codes:
        indices, dictionary = split_dictionary(column)
        encoded: Codes = narrow(self._codes_of(_as_text(dictionary)), self.size).take(indices)
        return encoded

    def _codes_of(self, texts: pa.Array) -> Codes:
        if max(len(texts), len(self.values)) <= _FEW_VALUES:
            return np.array(list(map(self.encode_one, texts.to_pylist())))
        known, codes = self._spellings
        positions = pc.index_in(texts, value_set=known).fill_null(-1).to_numpy().copy()
        missed = np.flatnonzero(positions < 0)
        ids = canonical_ids(unknown := texts.take(missed))
        if not ids.equals(unknown):
            positions[missed] = pc.index_in(ids, value_set=known).fill_null(-1).to_numpy()
        return np.asarray(codes[positions])

    @cached_property
    def encode_one(self) -> Callable[[str | None], int]:
        """A dictionary's own lookup, since the ranker calls it for every field of every request."""
        return IdMap(pa.array(self.values, pa.string()), self.codes, default=0).__getitem__

    def unknown_values(self, column: pa.Array) -> dict[str, int]:
        """The rows of each value that has no code, the commonest first. Empty cells are not counted."""
        counts = _value_counts(column).filter(pc.field("value") != "")
        counts = counts.filter(self.encode(counts["value"]) == 0)
        counts = counts.sort_by([("rows", "descending"), ("value", "ascending")])
        return dict(zip(counts["value"].to_pylist(), counts["rows"].to_pylist(), strict=True))

    def spellings(self) -> Iterator[tuple[str, int]]:
        """Each text that has a code, with that code: the values, and then their canonical ids."""
        texts, codes = self._spellings
        return zip(texts.to_pylist(), codes[:-1].tolist(), strict=True)

    def label(self, code: int) -> str:
        """The code's commonest value."""
        return self.values[int(np.argmax(self.codes == code))] if code else "(other)"

    @cached_property
    def _spellings(self) -> tuple[pa.Array, Codes]:
        """The texts that have a code, and their codes with a last 0."""
        texts, positions = with_canonical_ids(pa.array(self.values, pa.string()))
        return texts, np.append(self.codes[positions], 0)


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
        codes = narrow(np.isnan(numbers).view(np.uint8) ^ 1, self.size)
        for edge in self.edges:  # with so few, a bisection's branches cost more
            codes += numbers >= edge
        return codes

    def encode_one(self, value: str | float | None) -> int:
        number = _as_number(value)
        return 0 if math.isnan(number) else bisect_right(self.edges, number) + 1

    def label(self, code: int) -> str:
        bounds = (-math.inf, *self.edges, math.inf)
        return f"{bounds[code - 1]:g} to {bounds[code]:g}" if code else "(missing)"


def split_dictionary(column: pa.Array | pa.ChunkedArray) -> tuple[NDArray[np.int32], pa.Array]:
    """A column as indices into its distinct values, of which the last is the empty one."""
    if not pa.types.is_dictionary(column.type):
        column = column.dictionary_encode()
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    dictionary = pa.concat_arrays([column.dictionary, pa.nulls(1, column.dictionary.type)])
    if not column.null_count:
        return column.indices.to_numpy().astype(np.int32, copy=False), dictionary
    return column.indices.cast(pa.int32()).fill_null(len(dictionary) - 1).to_numpy(), dictionary


def _value_counts(column: pa.Array) -> pa.Table:
    indices, dictionary = split_dictionary(column)
    seen = pa.table({"value": _as_text(dictionary), "rows": np.bincount(indices, minlength=len(dictionary))})
    counts = seen.group_by("value").aggregate([("rows", "sum")]).rename_columns(["value", "rows"])
    return counts.filter(pc.field("rows") > 0)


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
