"""A file of any accepted format as SQL rows of text. DuckDB does the reading, and finds the separator."""

import csv
import gzip
import io
import re
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import mode
from typing import IO

import duckdb

from installcast.config.sources import Source
from installcast.lake.engine import DuckDB, literal_path
from installcast.schema.columns import sql_text, stored_name
from installcast.schema.errors import InputError

MAX_COLUMNS = 1000
MAX_LINE_BYTES = 1_000_000
SAMPLE_ROWS = 20_000

_FORMATS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
}
_CSV = f", quote = '\"', comment = '', max_line_size = {MAX_LINE_BYTES}"
_START_ONLY = f", buffer_size = {2 * MAX_LINE_BYTES}"
_FIRST_ROWS = 30
_DATA_CELL = re.compile(r"[-+]?\d[\d.,]*|\d{4}-\d\d-\d\d[T\d:. Z+-]*")
_DAMAGED_GZIP = "the gzip file is truncated or damaged; fetch it again"


class FileFault(InputError):
    """One file cannot be used. Where its day is known, that day is blocked and the others go on."""

    def __init__(self, file: object, cause: str) -> None:
        super().__init__(f"{file}: {cause}")
        self.cause = cause


class NoHeader(FileFault):
    def __init__(self, file: object, width: int) -> None:
        super().__init__(
            file, f"its first row holds data, not names; list the names of its {width} columns as `header`"
        )
        self.width = width


@dataclass(frozen=True)
class TextFile:
    path: Path
    shown: str  # how messages name the file
    format: str
    cells: dict[str, str]  # stored name: SQL for the cell's text
    headers: dict[str, str]  # stored name: as the file spells it
    scan: str  # an SQL table function, open for more options
    malformed: str = "FALSE"  # SQL; only JSON Lines yields a row for a broken line
    separator: str = ""
    lines_before_data: int = 0

    def rows(self, *, keep_rejects: bool = False, limit: int | None = None) -> str:
        """SQL for the rows that are not blank. Lines with the wrong cells are left out, or go to `reject_errors`."""
        options = ", store_rejects = true" if keep_rejects and self.separator else ""
        options += _START_ONLY if limit and self.separator else ""
        cells = "".join(f"nullif(trim({cell}), '') AS {column}, " for column, cell in self.cells.items())
        filled = f"coalesce({', '.join(self.cells)}) IS NOT NULL" if self.separator else "TRUE"
        return (
            f"SELECT * FROM (SELECT {cells}{self.malformed} AS malformed FROM {self.scan}{options}))"
            f" WHERE {filled} {f'LIMIT {limit}' if limit else ''}"
        )


def format_of(name: str, source: Source) -> str:
    return _FORMATS.get(Path(name.lower().removesuffix(".gz")).suffix) or source.format or "csv"


def open_bytes(path: Path) -> IO[bytes] | gzip.GzipFile:
    return gzip.open(path) if _gzipped(path) else path.open("rb")


@contextmanager
def open_text(
    engine: DuckDB,
    path: Path,
    source: Source,
    scratch: Path,
    *,
    shown: str,
    format: str | None = None,
    optional: Sequence[str] = (),
    sample: bool = False,
) -> Iterator[TextFile]:
    """Find a file's columns. Whatever goes wrong with the file, then or while it is read, becomes a FileFault.

    `optional` names those columns of the `header` setting that the file may lack. With `sample`, the keys of JSON
    Lines are taken from its first rows only.
    """
    format = format or source.format or format_of(path.name, source)
    engine.connection.execute("SET preserve_insertion_order = true")
    try:
        if format == "parquet":
            yield _open_parquet(engine, _unzipped(path, scratch), shown)
        elif format == "jsonl":
            yield _open_json_lines(engine, _as_utf8(path, source, scratch, shown), shown, sample)
        else:
            yield _open_delimited(engine, _as_utf8(path, source, scratch, shown), shown, source, format, optional)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise FileFault(shown, _DAMAGED_GZIP) from None
    except UnicodeError:
        raise FileFault(shown, f"the text is not {source.encoding}; set `encoding` to what it is") from None
    except duckdb.Error as error:
        if cause := _file_cause(error, path):
            raise FileFault(shown, cause) from None
        raise
    finally:
        engine.connection.execute("SET preserve_insertion_order = false")


def _file_cause(error: duckdb.Error, path: Path) -> str | None:
    """Explain an error that the file is to blame for. A full disk, say, is not one."""
    message = str(error)
    if "gzip" in message.replace(str(path), "").lower() and isinstance(error, duckdb.IOException):
        return _DAMAGED_GZIP
    if "state machine reached an invalid state" in message:
        return "its lines do not all end alike (LF and CRLF), or its quotes are broken; export it again"
    if re.search("maximum_object_size|Maximum line size", message):
        return f"a line is longer than the limit of {MAX_LINE_BYTES:,} bytes"
    if "Error when sniffing" in message:
        return "it is not a table that can be read; check `format`, `separator`, `skip_rows` and `encoding`"
    if isinstance(error, duckdb.InvalidInputException) or "TProtocolException" in message:
        return f"it cannot be read: {message.splitlines()[0].replace(str(path), path.name)[:200]}"
    return None


def _gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _scan(function: str, path: Path, options: str = "") -> str:
    compression = "" if function == "read_parquet" else f", compression = '{'gzip' if _gzipped(path) else 'none'}'"
    return f"{function}({sql_text(literal_path(path))}, hive_partitioning = false{compression}{options}"


def _unzipped(path: Path, scratch: Path) -> Path:
    if not _gzipped(path):
        return path
    with gzip.open(path) as packed, (scratch / "unzipped").open("wb") as plain:
        shutil.copyfileobj(packed, plain)
    return scratch / "unzipped"


def _as_utf8(path: Path, source: Source, scratch: Path, shown: str) -> Path:
    """The file in UTF-8 with one kind of line end, once its start is known to be text within the limits."""
    with open_bytes(path) as file:
        start = file.read(MAX_LINE_BYTES + 1)
    if not start.strip():
        raise FileFault(shown, "the file is empty")
    if b"\0" in start[:100] and source.encoding == "utf-8":
        raise FileFault(shown, "it is not UTF-8 text; set `encoding` or `format`, or end its name in .gz")
    if len(start.splitlines()[0]) > MAX_LINE_BYTES:
        raise FileFault(shown, f"line 1 is longer than the limit of {MAX_LINE_BYTES:,} bytes")
    if source.encoding == "utf-8" and start.count(b"\r\n") in (0, start.count(b"\n")):
        return path
    with (
        io.TextIOWrapper(open_bytes(path), encoding=source.encoding) as text,
        (scratch / "recoded").open("w", encoding="utf-8") as recoded,
    ):
        shutil.copyfileobj(text, recoded)
    return scratch / "recoded"


def _open_delimited(
    engine: DuckDB, path: Path, shown: str, source: Source, format: str, optional: Sequence[str]
) -> TextFile:
    skip = source.skip_rows
    separator, escape = _sniff(engine, path, source.separator or ("\t" if format == "tsv" else None), skip)
    rows = _first_rows(path, separator, skip)
    if source.header:
        names = _fit_header(source.header, optional, mode([len(row) for row in rows if row] or [0]), shown)
    else:
        # The rows above the header, such as a title, fill at most half as many cells as the fullest row.
        filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
        above = next((position for position, count in enumerate(filled) if 2 * count > max(filled)), 0)
        names, skip = rows[above] if rows else [], skip + above
        if sum(bool(_DATA_CELL.fullmatch(cell)) for cell in names) * 4 > sum(map(bool, names)):
            raise NoHeader(shown, len(names))
    _limit_columns(len(names), shown)
    cells, headers = _name_cells([(name, f"cell_{position}") for position, name in enumerate(names)], shown)
    columns = ", ".join(f"cell_{position}: 'VARCHAR'" for position in range(len(names)))
    dialect = f"{_CSV}, auto_detect = false, ignore_errors = true, delim = {sql_text(separator)}, escape = '{escape}'"
    scan = _scan("read_csv", path, f"{dialect}, columns = {{{columns}}}, skip = {skip}, header = {not source.header}")
    return TextFile(
        path, shown, format, cells, headers, scan, separator=separator, lines_before_data=skip + (not source.header)
    )


def _sniff(engine: DuckDB, path: Path, separator: str | None, skip: int) -> tuple[str, str]:
    """The separator and the escape of a quote, as DuckDB finds them. A first row of one cell does not tell it."""
    options = f"{_CSV}{_START_ONLY}, all_varchar = true, sample_size = 2048, header = false, ignore_errors = true"
    options += f", skip = {skip}" + (f", delim = {sql_text(separator)}" if separator else "")
    found = engine.rows(f"SELECT Delimiter, Escape, len(Columns) AS width FROM {_scan('sniff_csv', path, options)})")[0]
    return found["Delimiter"] if found["width"] > 1 else separator or ",", "\\" if found["Escape"] == "\\" else '"'


def _first_rows(path: Path, separator: str, skip: int) -> list[list[str]]:
    with io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig", errors="replace") as text:
        lines = text.read(MAX_LINE_BYTES).split("\n", skip + _FIRST_ROWS)[skip : skip + _FIRST_ROWS]
    return [next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator)) for line in lines]


def _fit_header(header: list[str], optional: Sequence[str], width: int, shown: str) -> list[str]:
    for names in (header, [name for name in header if stored_name(name) not in optional]):
        if len(names) == width:
            return names
    raise FileFault(shown, f"its rows have {width} cells, but `header` lists {len(header)} names")


def _open_json_lines(engine: DuckDB, path: Path, shown: str, sample: bool) -> TextFile:
    lines = _scan("read_ndjson_objects", path, f", ignore_errors = true, maximum_object_size = {MAX_LINE_BYTES}") + ")"
    looked_at = f"(FROM {lines} LIMIT {SAMPLE_ROWS})" if sample else lines
    found = engine.rows(f"SELECT DISTINCT unnest(json_keys(json)) AS name FROM {looked_at} ORDER BY name")
    _limit_columns(len(found), shown)
    keys = [row["name"] for row in found]
    if not keys:
        raise FileFault(shown, "no line holds a JSON object; JSON Lines has one object on each line")
    pointers = ", ".join(sql_text("/" + key.replace("~", "~0").replace("/", "~1")) for key in keys)
    cells, headers = _name_cells([(key, f"cells[{position}]") for position, key in enumerate(keys, 1)], shown)
    scan = f"(SELECT json, json_extract_string(json, [{pointers}]) AS cells FROM {lines}"
    return TextFile(path, shown, "jsonl", cells, headers, scan, malformed="json IS NULL OR NOT starts_with(json, '{')")


def _open_parquet(engine: DuckDB, path: Path, shown: str) -> TextFile:
    scan = _scan("read_parquet", path)
    found = engine.rows(f"DESCRIBE FROM {scan})")
    _limit_columns(len(found), shown)
    named = []
    for position, column in enumerate(found, 1):
        text = f"CAST(#{position} AS VARCHAR)"
        if column["column_type"] in ("DOUBLE", "FLOAT"):
            # One blank makes pandas store whole ids as floats, and 7.0 must still match a CSV file's 7.
            text = rf"CASE WHEN NOT isnan(#{position}) THEN regexp_replace({text}, '\.0$', '') END"
        named.append((column["column_name"], text))
    return TextFile(path, shown, "parquet", *_name_cells(named, shown), scan)


def _limit_columns(count: int, shown: str) -> None:
    if count > MAX_COLUMNS:
        raise FileFault(shown, f"it has {count:,} columns, and the limit is {MAX_COLUMNS:,}")


def _name_cells(named: list[tuple[str, str]], shown: str) -> tuple[dict[str, str], dict[str, str]]:
    """Key cells and headers by stored name, sorted. A column with no name, such as pandas' index, is left out."""
    cells, headers = {}, {}
    for name, cell in named:
        if not name.strip():
            continue
        if stored_name(name) in cells:
            cause = f"two columns are named {name.strip()[:60]!r}; rename one, or set `header` if the file has none"
            raise FileFault(shown, cause)
        cells[stored_name(name)], headers[stored_name(name)] = cell, name.strip()
    if not cells:
        raise FileFault(shown, "its first row names no columns; check `skip_rows` and `encoding`")
    return dict(sorted(cells.items())), headers
