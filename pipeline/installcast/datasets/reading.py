"""Stored examples as one compact table."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from installcast.lake.parquet_footers import read_footer

_COLUMNS_AT_ONCE = 4
_ONE_READER = threading.Lock()


def read_examples(paths: Sequence[Path]) -> pa.Table:
    """In the order of `row_key`."""
    with _ONE_READER:
        return _read(tuple(paths))


@lru_cache(maxsize=2)  # a run trains and gates every vertical on the same two tables, whose files never change
def _read(paths: tuple[Path, ...]) -> pa.Table:
    """Columns are read a few at a time, so the wide form is never in memory whole."""
    footers = {path: read_footer(path) for path in paths}

    def read(name: str) -> pa.Array:
        pieces = []
        for path, footer in footers.items():
            with pq.ParquetFile(path, metadata=footer, read_dictionary=[name]) as file:
                pieces.append(file.read([name], use_threads=False))
        return _joined([piece[name] for piece in pieces])

    order = np.argsort(read("row_key").to_numpy())
    names = footers[paths[0]].schema.names
    with ThreadPoolExecutor(min(pa.cpu_count(), _COLUMNS_AT_ONCE)) as pool:
        return pa.table(list(pool.map(lambda name: _reordered(read(name), order), names)), names=names)


def _joined(pieces: list[pa.ChunkedArray]) -> pa.Array:
    """A feature is stored as empty text for the days before its first snapshot, even if it is a number."""
    kind = next((piece.type for piece in pieces if piece.null_count < len(piece)), pieces[0].type)
    chunks = [piece.chunks if piece.type == kind else [pa.nulls(len(piece), kind)] for piece in pieces]
    return pa.chunked_array([chunk for piece in chunks for chunk in piece], kind).combine_chunks()


def _reordered(column: pa.Array, order: NDArray[np.intp]) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        narrowest = next(kind for kind in (np.int8, np.int16, np.int32) if len(column.dictionary) < np.iinfo(kind).max)
        indices = column.indices.cast(pa.from_numpy_dtype(narrowest), safe=False)
        column = pa.DictionaryArray.from_arrays(indices, column.dictionary, safe=False)
    return column.take(order)
