"""What the readers of all formats share: a file's columns, SQL for its rows as text, and the errors."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from installcast.config.sources import Source
from installcast.lake.engine import DuckDB, literal_path
from installcast.schema.columns import sql_text, stored_name
from installcast.schema.errors import InputError

MAX_COLUMNS = 1000
MAX_MEMBERS = 200  # an object or map with more keys than this holds data in them, and counts as a list of structs
MAX_LINE_BYTES = 1_000_000
LONG_LINE = f"longer than the limit of {MAX_LINE_BYTES:,} bytes"
SAMPLE_ROWS = 20_000

Unusable = Mapping[int, tuple[str, date | None]]  # the reason and the day, by rowid in `staged`


class FileFault(InputError):
    """One file cannot be used. Where its day is known, that day is blocked and the others go on."""

    def __init__(self, file: object, cause: str) -> None:
        super().__init__(f"{file}: {cause}")
        self.cause = cause


class EmptyFile(FileFault):
    """A fault only where the day has no other file, since jobs write empty parts beside full ones."""


class NoHeader(FileFault):
    def __init__(self, file: object, width: int) -> None:
        super().__init__(
            file, f"its first row holds data, not names; list the names of its {width} columns as `header`"
        )
        self.width = width


@dataclass(frozen=True)
class BadRow:
    line: int  # in Parquet, the number of the row
    reason: str
    text: str | None
    position: int  # its rowid in `staged`, or that of the row before it
    day: date | None = None

    def __str__(self) -> str:
        return f"line {self.line}: {self.reason}"


@dataclass
class FileColumns:
    """A member of a struct is a column like any other, named `device.os`. The struct itself is none.

    A list of plain values is a column whose cells are JSON arrays. A list of structs or of lists is none.
    """

    headers: dict[str, str] = field(default_factory=dict)  # stored name: as the file spells it
    lists: list[str] = field(default_factory=list)
    nested_lists: list[str] = field(default_factory=list)
    structs: list[str] = field(default_factory=list)
    omittable: list[str] = field(default_factory=list)  # how the names begin that are left out where they are empty

    def members(self, struct: str) -> list[str]:
        return [header for header in self.headers.values() if header.casefold().startswith(f"{struct.casefold()}.")]

    def why_nested(self, name: str) -> str | None:
        """Why a struct or a nested list cannot stand for a column."""
        if stored_name(name) in map(stored_name, self.structs):
            return f"is a struct; name one of its members, such as {[*self.members(name), f'{name}.NAME'][0]!r}"
        if stored_name(name) in map(stored_name, self.nested_lists):
            return "is a list of structs or of lists, and only a list of plain values can be used"
        return None

    def may_omit(self, name: str) -> bool:
        return name.casefold().startswith(tuple(self.omittable)) and not self.why_nested(name)


class Reader(ABC):
    """An open file. The subclass for its format finds the columns, and DuckDB reads the rows."""

    unreadable = "it cannot be read: {error}"  # the cause to give where DuckDB gives up
    malformed = "FALSE"  # SQL for whether a row stands for a broken line
    typed = False  # numbers are not text, so they have no decimal mark to set

    def __init__(self, engine: DuckDB, path: Path, shown: str, scratch: Path) -> None:
        self.engine, self.path, self.shown, self.scratch = engine, path, shown, scratch
        self.cells: dict[str, str] = {}  # stored name: SQL for the cell's text
        self.columns = FileColumns()
        self.headers = self.columns.headers
        self._filled = "TRUE"

    def rows(self, *, keep_rejects: bool = False, limit: int | None = None) -> str:
        """SQL for the rows that are not blank. With `keep_rejects`, `bad_rows` can tell of the lines left out."""
        # In two steps, since `nullif` works its argument out twice.
        trimmed = "".join(f"trim({cell}) AS {column}, " for column, cell in self.cells.items())
        trimmed = f"SELECT {trimmed}{self.malformed} AS malformed FROM {self._scan(keep_rejects, limit)}"
        cells = "".join(f"nullif({column}, '') AS {column}, " for column in self.cells)
        return (
            f"SELECT * FROM (SELECT {cells}malformed FROM ({trimmed}))"
            f" WHERE {self._filled} {f'LIMIT {limit}' if limit else ''}"
        )

    def add_column(self, name: str, cell: str = "NULL::VARCHAR", *, unless_present: bool = False) -> None:
        """A column with no name, such as pandas' index, is left out."""
        name, column = name.strip(), stored_name(name)
        if column in self.cells and not unless_present:
            cause = f"two columns are named {name[:60]!r}; rename one, or set `header` if the file has none"
            raise FileFault(self.shown, cause)
        if name and column not in self.cells:
            self.cells[column], self.headers[column] = cell, name

    def add_list(self, name: str, array: str, *, unless_present: bool) -> None:
        """`array` is SQL for the text of a JSON array. An empty list is an empty cell."""
        if not (unless_present and stored_name(name) in self.cells):
            self.add_column(name, f"nullif({array}, '[]')")
            self.columns.lists.append(name)

    def skip(self, columns: Collection[str]) -> None:  # noqa: B027 (only in JSON does DuckDB read unselected columns)
        """Say that those columns will not be asked for."""

    def check_encoding(self) -> None:  # noqa: B027 (only delimited text can have rows in another encoding)
        """Raise a FileFault where the staged rows show that the file is not in the encoding that it was read in."""

    @abstractmethod
    def find_columns(self, source: Source, optional: Sequence[str]) -> None: ...

    @abstractmethod
    def bad_rows(self, unusable: Unusable) -> Iterator[BadRow]:
        """The unusable rows, and the lines that gave no row, in order and each with its place in the file."""

    @abstractmethod
    def _scan(self, keep_rejects: bool, limit: int | None) -> str: ...

    def _call(self, function: str, options: str = "") -> str:
        return f"{function}({sql_text(literal_path(self.path))}, hive_partitioning = false{options})"

    def _limit_columns(self, count: int) -> None:
        if count > MAX_COLUMNS:
            raise FileFault(self.shown, f"it has {count:,} columns, and the limit is {MAX_COLUMNS:,}")
