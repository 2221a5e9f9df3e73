"""The checksum of a stored Parquet file.

It stands in the file itself, between the last column and the footer, where Parquet's readers never look. So it needs no
second write, and holds whichever of two racing builds stored the file and however many manifests list it.
"""

import os
import zlib
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

_LABEL = b"installcast.crc32:"
_FIELD_BYTES = len(_LABEL) + 4
_MAGIC = b"PAR1"
_CHUNK_BYTES = 1 << 20


def add_checksum(path: Path) -> None:
    """A file that has one already, or is not Parquet, stays as it is."""
    with path.open("r+b") as file:
        start = _footer_start(file)
        if start is None or _stored_checksum(file, start):
            return
        file.seek(start)
        footer = file.read()
        checksum = _checksum(file, start, footer)
        file.seek(start)
        file.write(_LABEL + checksum + footer)


def is_whole(path: Path, decode: bool = False) -> bool:
    """Whether the file is as it was stored. Each process reads it for this once, unless it changes.

    The first release stored no checksums. Of its files only the footer is read, or with `decode` every row.
    """
    status = path.stat()
    return _is_whole(path, decode, status.st_ino, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=1 << 16)
def _is_whole(path: Path, decode: bool, *_stamp: int) -> bool:
    with path.open("rb") as file:
        start = _footer_start(file)
        if start is None:
            return False
        if stored := _stored_checksum(file, start):
            file.seek(start)
            return stored == _checksum(file, start - _FIELD_BYTES, file.read())
    return _can_be_read(path, decode)


def _can_be_read(path: Path, decode: bool) -> bool:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches() if decode else ():
                batch.validate(full=True)
    except (pa.ArrowInvalid, OSError) as error:
        if getattr(error, "errno", None):  # the system's fault, and not the file's
            raise
        return False
    return True


def _footer_start(file: BinaryIO) -> int | None:
    """A Parquet file ends with its footer, the footer's length and `PAR1`."""
    end = file.seek(max(os.fstat(file.fileno()).st_size - 8, 0))
    length, magic = file.read(4), file.read(4)
    start = end - int.from_bytes(length, "little")
    return start if magic == _MAGIC and start >= len(_MAGIC) else None


def _stored_checksum(file: BinaryIO, footer_start: int) -> bytes | None:
    file.seek(max(footer_start - _FIELD_BYTES, 0))
    return file.read(4) if file.read(len(_LABEL)) == _LABEL else None


def _checksum(file: BinaryIO, columns_end: int, footer: bytes) -> bytes:
    file.seek(0)
    running = 0
    for start in range(0, columns_end, _CHUNK_BYTES):
        running = zlib.crc32(file.read(min(_CHUNK_BYTES, columns_end - start)), running)
    return zlib.crc32(footer, running).to_bytes(4, "little")
