"""A file of any accepted format as SQL rows of text. Each format has a reader, and `open_file` chooses it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb

from installcast.config.sources import Source
from installcast.ingest.formats.decoding import as_utf8, decompressed, first_bytes, is_parquet
from installcast.ingest.formats.delimited import DelimitedReader
from installcast.ingest.formats.json_lines import JsonLinesReader
from installcast.ingest.formats.parquet import ParquetReader
from installcast.ingest.formats.reader import SAMPLE_ROWS, BadRow, EmptyFile, FileColumns, FileFault, NoHeader, Reader
from installcast.ingest.locations import partitions_in
from installcast.lake.engine import DuckDB
from installcast.schema.columns import sql_text

__all__ = ["SAMPLE_ROWS", "BadRow", "EmptyFile", "FileColumns", "FileFault", "NoHeader", "Reader", "open_file"]

_READERS: dict[str, type[Reader]] = {
    "csv": DelimitedReader,
    "tsv": DelimitedReader,
    "jsonl": JsonLinesReader,
    "parquet": ParquetReader,
}
_SUFFIX = re.compile(r"\.(csv|tsv|jsonl|ndjson|json|parquet)(\.(gz|gzip|zst|zstd|bz2|deflate|snappy))?$")


@contextmanager
def open_file(
    engine: DuckDB,
    path: Path,
    source: Source,
    scratch: Path,
    *,
    shown: str,
    partitions: Mapping[str, str] | None = None,
    optional: Sequence[str] = (),
    sample: bool = False,
    damaged_ok: bool = False,
    suffix_wins: bool = False,
) -> Iterator[Reader]:
    """Find a file's columns. Whatever goes wrong with the file, then or while it is read, becomes a FileFault.

    `partitions` are further columns with one value each, by default those that the path spells. `optional` names
    those columns of the `header` setting that the file may lack. With `sample`, only the start of a text is read.
    With `suffix_wins`, the file need not be in the source's `format`.
    """
    plain = decompressed(path, scratch, shown, sample=sample, damaged_ok=damaged_ok)
    start = first_bytes(plain)
    suffix = _SUFFIX.search(path.name.lower())
    named = suffix and ("jsonl" if "json" in suffix[1] else suffix[1])
    format = "parquet" if is_parquet(start) else named if named and suffix_wins else source.format or named
    if format != "parquet" or not start:
        plain = as_utf8(plain, source.encoding, scratch, shown, sample=sample)
    if format is None and re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"', first_bytes(plain)):
        format = "jsonl"
    reader = _READERS[format or "csv"](engine, plain, shown, scratch)
    engine.connection.execute("SET preserve_insertion_order = true")
    try:
        reader.find_columns(source.model_copy(update={"format": format}), optional)
        for name, value in (partitions_in(str(path)) if partitions is None else partitions).items():
            reader.add_column(name, sql_text(value), unless_present=True)
        yield reader
    except duckdb.Error as error:
        # Damage inside Parquet comes with no class of its own. A full disk, say, has one, and is not the file's fault.
        if type(error) not in (duckdb.Error, duckdb.InvalidInputException):
            raise
        told = str(error).splitlines()[0].replace(str(plain), path.name)[:200]
        raise FileFault(shown, reader.unreadable.format(error=told)) from None
    finally:
        engine.connection.execute("SET preserve_insertion_order = false")
