"""From a file's bytes to what DuckDB reads: decompressed and, if text, in UTF-8 with one kind of line end.

Arrow decompresses, because DuckDB overlooks a wrong checksum and takes a truncated zstd file for a shorter one.
"""

import mmap
import re
import shutil
from pathlib import Path

import pyarrow as pa

from installcast.ingest.formats.reader import EmptyFile, FileFault

SAMPLE_BYTES = 8 << 20

# By how a file begins, since Firehose and Athena give it no suffix. The last is Hive's `.deflate`.
_CODECS = {rb"\x1f\x8b": "gzip", rb"\x28\xb5\x2f\xfd": "zstd", rb"BZh\d1AY&SY": "bz2", rb"\x78\x9c": "gzip"}
_UNSUPPORTED = {
    rb"PK\x03\x04": "a zip archive or a workbook",
    rb"\xfd7zXZ": "compressed with xz",
    rb"\x04\x22\x4d\x18": "compressed with LZ4",
    rb"\xff\x06\x00\x00sNaPpY|\x82SNAPPY": "compressed with Snappy",
    rb"ORC[\x00-\x1f]": "ORC",
    rb"Obj\x01": "Avro",
}


def first_bytes(path: Path, count: int = 100) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def contains(path: Path, pattern: bytes) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return re.compile(pattern).search(content) is not None


def decompressed(path: Path, scratch: Path, shown: str, *, sample: bool = False, damaged_ok: bool = False) -> Path:
    """The file itself, or a plain copy of it. With `damaged_ok` the copy ends where the damage begins."""
    start = first_bytes(path)
    codec = next((codec for magic, codec in _CODECS.items() if re.match(magic, start)), None)
    if codec is None:
        return path
    with pa.input_stream(path, compression=codec) as packed, (scratch / "plain").open("wb") as plain:
        try:
            start = chunk = packed.read(1 << 16)
            cut = sample and not is_parquet(start) and b"\n" in start  # one long line cannot be cut
            while chunk and not (cut and plain.tell() > 2 * SAMPLE_BYTES):
                plain.write(chunk)
                chunk = packed.read(1 << 16)
        except OSError as error:
            if error.errno:  # the system's, such as a full disk
                raise
            if not damaged_ok:
                raise FileFault(shown, f"the {codec} file is truncated or damaged; fetch it again") from None
    return scratch / "plain"


def is_parquet(start: bytes) -> bool:
    return bool(re.match(rb"PAR1[\x00-\x1f]", start))


def as_utf8(path: Path, encoding: str, scratch: Path, shown: str, *, sample: bool = False) -> Path:
    """The file itself, or a copy of it: with `sample`, of its first lines."""
    start = first_bytes(path)
    kind = next((kind for magic, kind in _UNSUPPORTED.items() if re.match(magic, start)), None)
    if kind or shown.endswith(".snappy"):
        advice = "export it as Parquet, or as CSV or JSON Lines that is plain or compressed with gzip or zstd"
        raise FileFault(shown, f"it is {kind or 'compressed with Snappy'}; {advice}")
    if start.count(b"\0") > 1 and encoding == "utf-8":
        raise FileFault(shown, "it is not UTF-8 text; set `encoding` or `format`")
    if not start or not contains(path, rb"[^\s\xef\xbb\xbf]"):
        raise EmptyFile(shown, "the file is empty")
    cut = sample and path.stat().st_size > SAMPLE_BYTES and b"\n" in first_bytes(path, SAMPLE_BYTES)
    mixed = contains(path, rb"\r\n") and contains(path, rb"\n(?<!\r\n)")
    if encoding == "utf-8" and not (cut or mixed) and (contains(path, rb"\n") or not contains(path, rb"\r")):
        return path
    # In UTF-8 a stray byte is passed on, and costs only its row.
    errors = "surrogateescape" if encoding == "utf-8" else "strict"
    with (
        path.open(encoding=encoding, errors=errors) as text,
        (scratch / "text").open("w", encoding="utf-8", errors=errors) as copy,
    ):
        try:
            if cut:
                copy.write(text.read(SAMPLE_BYTES) + text.readline(SAMPLE_BYTES // 8))
            else:
                shutil.copyfileobj(text, copy)
        except UnicodeError:
            raise FileFault(shown, f"the text is not {encoding}; set `encoding` to what it is") from None
    return scratch / "text"
