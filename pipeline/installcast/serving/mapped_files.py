"""One copy of the models and tables for all of a service's workers, in files that each of them maps.

The first worker that needs a part builds it and writes it, and the others wait. Each holds a shared lock on a file
for as long as it has it mapped, so a file that can be locked outright is no longer used.

The files are pickles, with the arrays outside the pickle. They pass only between the processes of one service, through
a folder that no other user can write, and last no longer than the service does.
"""

import ctypes
import fcntl
import logging
import mmap
import os
import pickle
import shutil
import struct
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
import pyarrow as pa

from installcast.schema.hashing import fingerprint

logger = logging.getLogger(__name__)

Part = TypeVar("Part")

SMALLEST_MAPPED = 1 << 20  # bytes; each mapped file keeps a descriptor open
_PREFIX, _MAPPED, _ALIGNMENT = "installcast-ranker-", "mapped", 64
_LENGTH = struct.Struct("q")


class OwnCopies:
    """Of a ranker that is alone."""

    def get(self, key: object, build: Callable[[], Part]) -> Part:
        """`key` is like JSON, and names all that the part depends on."""
        return build()

    def remove_unused(self) -> None:
        pass


class MappedFiles(OwnCopies):
    def __init__(self, folder: Path, settings: object) -> None:
        """`folder` is from `service_folder`. A worker that restarts may read other `settings` than the rest have."""
        self._settings, self._path = settings, folder / _MAPPED
        self.lock = _open_own(folder)
        weakref.finalize(self, os.close, self.lock)
        fcntl.flock(self.lock, fcntl.LOCK_SH)
        with suppress(FileExistsError):
            os.mkdir(_MAPPED, dir_fd=self.lock)

    def get(self, key: object, build: Callable[[], Part]) -> Part:
        name = fingerprint([self._settings, key])
        with self._locked() as folder:
            if folder is not None:
                with suppress(FileNotFoundError):
                    return _map(name, folder)  # type: ignore[no-any-return]
            built = build()
            try:
                if folder is not None and _write(built, name, folder):
                    return _map(name, folder)  # type: ignore[no-any-return]
            except OSError as error:
                logger.warning("cannot write in %s, so this worker keeps its own copy: %s", self._path, error.strerror)
        return built

    def remove_unused(self) -> None:
        with self._locked() as folder:
            for name in os.listdir(folder) if folder is not None else ():  # noqa: PTH208
                with _open(name, "rb", folder) as file, suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    os.unlink(name, dir_fd=folder)

    @contextmanager
    def _locked(self) -> Iterator[int | None]:
        """None where something has cleared the temporary folder. Each worker then builds its own parts."""
        try:
            folder = os.open(_MAPPED, os.O_RDONLY, dir_fd=self.lock)
        except FileNotFoundError:
            yield None
            return
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield folder
        finally:
            os.close(folder)


def service_folder() -> Path:
    return Path(tempfile.mkdtemp(prefix=_PREFIX))


def remove_abandoned_folders() -> None:
    """Those of services that were killed."""
    for mapped in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_MAPPED}"):
        with suppress(OSError):
            folder = _open_own(mapped.parent)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(mapped.parent)
            finally:
                os.close(folder)


def release_freed_memory() -> None:
    """Loading takes several times the memory that stays in use, which Arrow's allocator and glibc's would keep."""
    pa.default_memory_pool().release_unused()
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def _open_own(folder: Path) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    if (status := os.fstat(descriptor)).st_uid != os.geteuid() or status.st_mode & 0o077:
        os.close(descriptor)
        raise PermissionError(f"{folder} is open to other users")
    return descriptor


def _open(name: str, mode: str, folder: int | None) -> Any:
    return open(name, mode, opener=partial(os.open, mode=0o600, dir_fd=folder))


def _write(part: object, name: str, folder: int) -> bool:
    """The arrays, then the pickle with their places, then its length. Says whether the part is worth sharing."""
    arrays: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(part, protocol=5, buffer_callback=arrays.append)
    if sum(array.raw().nbytes for array in arrays) < SMALLEST_MAPPED:
        return False
    try:
        file: BinaryIO
        with _open("draft", "wb", folder) as file:
            places = [(file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR), file.write(array.raw())) for array in arrays]
            file.write(_LENGTH.pack(file.write(pickle.dumps((places, pickled)))))
        os.rename("draft", name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink("draft", dir_fd=folder)
    return True


def _map(name: str, folder: int) -> Any:
    with _open(name, "rb", folder) as file:
        fcntl.flock(file, fcntl.LOCK_SH)  # the map keeps the file open, and so the lock
        # Nothing writes to it, but numba would compile again for arrays that are read-only.
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    np.frombuffer(content, np.uint8)[:: mmap.PAGESIZE].sum()  # so that no request waits for a page
    (length,) = _LENGTH.unpack(content[-_LENGTH.size :])
    places, pickled = pickle.loads(content[-_LENGTH.size - length : -_LENGTH.size])
    return pickle.loads(pickled, buffers=[content[start : start + size] for start, size in places])
