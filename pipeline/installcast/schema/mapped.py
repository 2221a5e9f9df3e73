"""Arrays with an entry for each example, kept in files and mapped, so that only those in use take memory."""

import mmap
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

SMALLEST_MAPPED = 400_000  # entries; fewer are not worth a file

Array = TypeVar("Array", bound=NDArray[Any])

_folder: ContextVar[Path | None] = ContextVar("folder", default=None)
_maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_one_thread = threading.Lock()


@contextmanager
def mapping_in(folder: Path) -> Iterator[None]:
    """Outside this, arrays stay in memory. The files have no name, and end with their arrays."""
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


def mapped(array: Array) -> Array:
    """A copy on disk, if the array is large and not sparse."""
    if not (isinstance(array, np.ndarray) and is_worth_mapping(array.size)):
        return array
    with tempfile.TemporaryFile(dir=_folder.get()) as file:
        file.write(np.ascontiguousarray(array).view(np.uint8).data)
        return cast(Array, np.ndarray(array.shape, array.dtype, _map(file)))


def mapped_zeros(shape: tuple[int, ...], kind: type) -> NDArray[Any]:
    """For arrays that are written a part at a time."""
    if not is_worth_mapping(size := int(np.prod(shape))):
        return np.zeros(shape, kind)
    with tempfile.TemporaryFile(dir=_folder.get()) as file:
        # Written, and not sparse, so that a full disk is an error here rather than a signal later.
        zeros = bytes(2**22)
        for _ in range(0, size * np.dtype(kind).itemsize, len(zeros)):
            file.write(zeros)
        return np.ndarray(shape, kind, _map(file))


def mapped_column(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """A dictionary stays where it is, since every part of a table shares it."""
    if not is_worth_mapping(len(column)):
        return column
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_dictionary(column.type):
        return pa.DictionaryArray.from_arrays(mapped_column(column.indices), column.dictionary, safe=False)
    batch = pa.record_batch({"column": column})
    with tempfile.TemporaryFile(dir=_folder.get()) as file:
        with pa.ipc.new_stream(file, batch.schema) as writer:
            writer.write_batch(batch)
        return pa.ipc.open_stream(pa.py_buffer(_map(file))).read_next_batch()[0]


def take(array: Array, rows: NDArray[Any] | slice) -> Array:
    """From one array of many."""
    if isinstance(rows, slice):
        return cast(Array, array[rows])
    taken = mapped(cast(Array, array[rows]))
    release_pages()
    return taken


def release_pages() -> None:
    """Call this after a pass over one array of many. What has been read leaves the process, and returns when used."""
    if not _maps:
        return
    with _one_thread:
        for each in _maps:
            each.madvise(mmap.MADV_DONTNEED)


def is_worth_mapping(entries: int) -> bool:
    return entries >= SMALLEST_MAPPED and _folder.get() is not None


def _map(file: BinaryIO) -> mmap.mmap:
    file.flush()
    release_pages()
    pages = mmap.mmap(file.fileno(), 0)
    with _one_thread:
        _maps.add(pages)
    return pages
