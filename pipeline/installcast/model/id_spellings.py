"""The id rule of `schema.ids` over Arrow arrays, and finding an id by any of its spellings."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from installcast.schema.ids import NULL_MARKS, UUID_PATTERN, WHOLE_NUMBER_PATTERN, canonical_id


class IdMap(dict[str | None, int]):
    """Numbers by text. A text that is not a key is tried as its canonical id, and then gives `default`."""

    def __init__(self, texts: pa.Array, numbers: NDArray[np.integer], default: int) -> None:
        keys, positions = with_canonical_ids(texts)
        super().__init__(zip(keys.to_pylist(), numbers[positions].tolist(), strict=True))
        self[None], self._default = self.get("", default), default

    def __missing__(self, text: str) -> int:
        return self.get(canonical_id(text), self._default)


def canonical_ids(texts: pa.Array) -> pa.Array:
    """As `canonical_id`, with '' for no id. The cheap tests spare most texts a regular expression."""

    def respelt(ids: pa.Array, may_match: pa.Array, pattern: str, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
        if not may_match.true_count:
            return ids
        some = ids.filter(may_match)
        matches = pc.match_substring_regex(some, rf"^{pattern}\z")
        return pc.replace_with_mask(ids, may_match, pc.if_else(matches, change(some), some))

    ids = texts.fill_null("")
    may_be_uuid = pc.equal(pc.binary_length(ids), 36)
    if may_be_uuid.true_count:
        may_be_uuid = pc.and_(may_be_uuid, pc.not_equal(ids, pc.ascii_lower(ids)))
    ids = respelt(ids, may_be_uuid, UUID_PATTERN, pc.ascii_lower)
    ids = respelt(
        ids,
        pc.ends_with(pc.ascii_rtrim(ids, "0"), "."),
        WHOLE_NUMBER_PATTERN,
        lambda numbers: pc.ascii_rtrim(pc.ascii_rtrim(numbers, "0"), "."),
    )
    marks = pc.is_in(ids, pa.array(NULL_MARKS))
    return pc.if_else(marks, "", ids) if marks.true_count else ids


def preferred_spellings(texts: pa.Array, ids: pa.Array) -> NDArray[np.int64]:
    """For each of the texts' canonical `ids`, the position of the text that is spelt so, or else of the smallest."""
    spellings = pa.table({"respelt": pc.not_equal(texts, ids), "text": texts})
    order = pc.sort_indices(spellings, [("respelt", "ascending"), ("text", "ascending")]).to_numpy().astype(np.int64)
    _, firsts = np.unique(ids.dictionary_encode().indices.to_numpy()[order], return_index=True)
    return np.sort(order[firsts])


def with_canonical_ids(texts: pa.Array) -> tuple[pa.Array, NDArray[np.int64]]:
    """The texts and then those of their canonical ids that they lack, with the position of the text behind each."""
    ids, positions = canonical_ids(texts), np.arange(len(texts))
    if ids.equals(texts):
        return texts, positions
    chosen = preferred_spellings(texts, ids)
    lacking = chosen[pc.not_equal(texts, ids).to_numpy(zero_copy_only=False)[chosen]]
    return pa.concat_arrays([texts, ids.take(lacking)]), np.append(positions, lacking)
