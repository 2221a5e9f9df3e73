"""Finding one of millions of ids in flat arrays, which take a third of a dictionary's memory and can be shared."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from installcast.model import Codes, Encoder, ListEncoder, Model, Vocabulary
from installcast.model.encoding import split_dictionary
from installcast.model.id_spellings import with_canonical_ids
from installcast.schema.ids import canonical_id
from installcast.solver import narrow

MOST_IN_A_DICTIONARY = 20_000  # which is the quicker, but is held by each worker
_HASHED_AT_ONCE = 20_000  # requests are answered in between


@dataclass(frozen=True, eq=False)
class IdIndex:
    """As `IdMap`. The keys whose hash ends alike lie together in `order`, with their numbers beside them."""

    keys: pa.Array
    starts: NDArray[np.uint32]
    order: NDArray[np.uint32]
    numbers: NDArray[np.int32]
    default: int

    @classmethod
    def of(cls, texts: pa.Array, numbers: NDArray[np.integer], default: int) -> Self:
        keys, positions = with_canonical_ids(texts)
        slots, size = np.empty(len(keys), np.int64), 1 << len(keys).bit_length() >> 1 or 1
        for first in range(0, len(keys), _HASHED_AT_ONCE):
            some = keys[first : first + _HASHED_AT_ONCE].view(pa.binary()).to_numpy(zero_copy_only=False)
            slots[first : first + len(some)] = np.fromiter(map(zlib.crc32, some), np.int64, len(some)) % size
        order = np.sort(slots << 32 | np.arange(len(keys))).astype(np.uint32)  # the low half
        starts = np.append(0, np.cumsum(np.bincount(slots, minlength=size))).astype(np.uint32)
        return cls(keys, starts, order, numbers[positions[order]].astype(np.int32), default)

    def __getitem__(self, text: str | None) -> int:
        number = self._find(text or "")
        if number is None and text and (canonical := canonical_id(text)) != text:
            number = self._find(canonical or "")
        return self.default if number is None else number

    def __contains__(self, text: str) -> bool:
        return self._find(text) is not None

    def _find(self, text: str) -> int | None:
        starts, order, numbers, offsets, characters = self._views
        key = text.encode(errors="surrogatepass")
        slot = zlib.crc32(key) % (len(starts) - 1)
        for place in range(starts[slot], starts[slot + 1]):
            position = order[place]
            if characters[offsets[position] : offsets[position + 1]] == key:
                return int(numbers[place])
        return None

    @cached_property
    def _views(self) -> tuple[Any, ...]:
        """Which give Python's own numbers, several times as fast as arrays do."""
        _, offsets, characters = self.keys.buffers()
        offsets = np.frombuffer(offsets, np.int32)[self.keys.offset :]
        return tuple(
            each.data for each in (self.starts, self.order, self.numbers, offsets, np.frombuffer(characters, np.uint8))
        )


@dataclass(frozen=True)
class _IndexedVocabulary(Vocabulary):
    """It only encodes: `values` is empty."""

    index: IdIndex

    @cached_property
    def encode_one(self) -> Callable[[str | None], int]:
        return self.index.__getitem__

    def encode(self, column: pa.Array) -> Codes:
        indices, dictionary = split_dictionary(column)
        codes = np.fromiter(map(self.encode_one, dictionary.cast(pa.string()).to_pylist()), np.int32)
        encoded: Codes = narrow(codes, self.size)[indices]
        return encoded


def with_indexed_vocabularies(model: Model) -> Model:
    def indexed(encoder: Encoder) -> Any:
        if isinstance(encoder, ListEncoder):
            return replace(encoder, vocabulary=indexed(encoder.vocabulary))
        if not isinstance(encoder, Vocabulary) or len(encoder.values) <= MOST_IN_A_DICTIONARY:
            return encoder
        return _IndexedVocabulary(
            (), encoder.codes, IdIndex.of(pa.array(encoder.values, pa.string()), encoder.codes, 0)
        )

    encoders = {name: indexed(encoder) for name, encoder in model.encoders.items()}
    return replace(model, encoders=encoders, size=model.size and with_indexed_vocabularies(model.size))
