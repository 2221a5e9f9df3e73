"""The reader of CSV, and of text with any other separator."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from statistics import mode

import duckdb

from installcast.config.sources import Source
from installcast.ingest.formats.decoding import contains, first_bytes
from installcast.ingest.formats.reader import LONG_LINE, MAX_LINE_BYTES, BadRow, FileFault, NoHeader, Reader, Unusable
from installcast.schema.columns import sql_text, stored_name

_OPTIONS = f", compression = 'none', quote = '\"', comment = '', max_line_size = {MAX_LINE_BYTES}, ignore_errors = true"
_START_ONLY = f", buffer_size = {2 * MAX_LINE_BYTES}"
_FIRST_ROWS = 30
_SEPARATORS = "\t\x01,;| "  # Hive's is the second
_DATA_CELL = re.compile(r"[-+]?\d[\d.,]*|\d{4}-\d\d-\d\d[T\d:. Z+-]*")
_OTHER_ENCODING = "INVALID ENCODING"
_REJECT_REASONS = {
    "MISSING COLUMNS": "the row has fewer cells than the header",
    "TOO MANY COLUMNS": "the row has more cells than the header",
    "UNQUOTED VALUE": "a quote is out of place",
    "LINE SIZE OVER MAXIMUM": f"the line is {LONG_LINE}",
    _OTHER_ENCODING: "the text is not UTF-8; set `encoding` to what it is",
}


class DelimitedReader(Reader):
    unreadable = (
        f"it is not a table that can be read: a quote may be broken, or a line {LONG_LINE};"
        " check `format`, `separator`, `skip_rows` and `encoding`"
    )

    def find_columns(self, source: Source, optional: Sequence[str]) -> None:
        lines = first_bytes(self.path, 2 * MAX_LINE_BYTES).splitlines()[: source.skip_rows + _FIRST_ROWS]
        if long := [number for number, line in enumerate(lines, 1) if len(line) > MAX_LINE_BYTES]:
            raise FileFault(self.shown, f"line {long[0]} is {LONG_LINE}")
        self._lines = [line.decode("utf-8-sig", "replace") for line in lines[source.skip_rows :]]
        self._separator = source.separator or ("\t" if source.format == "tsv" else self._sniff(source.skip_rows))
        names, titles = (self._fit_header(source.header, optional), 0) if source.header else self._find_header()
        self._limit_columns(len(names))
        for position, name in enumerate(names):
            self.add_column(name, f"cell_{position}")
        if not self.cells:
            raise FileFault(self.shown, "its first row names no columns; check `skip_rows` and `encoding`")
        self._width, self._filled = len(names), f"coalesce({', '.join(self.cells)}) IS NOT NULL"
        self._lines_before_data = source.skip_rows + titles + (not source.header)
        self._layout = f", skip = {source.skip_rows + titles}, header = {not source.header}"
        # Spark writes a quote as \", and the first may come anywhere. In other files, a cell may end in a backslash.
        self._escape = max('"\\', key=self._count_rows) if contains(self.path, rb'\\"') else '"'

    def check_encoding(self) -> None:
        """Dropping just the rows with accents would bias the model, so more than a stray few stop the file."""
        unreadable = list(self._rejected().values()).count(_OTHER_ENCODING)
        if unreadable and unreadable * 1000 > self.engine.rows("SELECT count(*) AS total FROM staged")[0]["total"]:
            reason = _REJECT_REASONS[_OTHER_ENCODING]
            raise FileFault(self.shown, str(next((row for row in self.bad_rows({}) if row.reason == reason), reason)))

    def bad_rows(self, unusable: Unusable) -> Iterator[BadRow]:
        """DuckDB tells no line numbers, so the file is walked up to the last bad row."""
        rejected = self._rejected()
        position, last_position, last_record = -1, max(unusable, default=-1), max(rejected, default=0)
        for record, (line, text, line_count) in enumerate(self._records(), 1):
            if position >= last_position and record > last_record:
                return
            if record <= self._lines_before_data or not text.strip(f' \t\r\n\xa0\ufeff"{self._separator}'):
                continue
            if record in rejected:
                if line_count > 1:
                    raise FileFault(self.shown, f"line {line}: a quote is left open, and takes in the lines after it")
                yield BadRow(line, _REJECT_REASONS.get(rejected[record], rejected[record].lower()), text, position)
            elif (position := position + 1) in unusable:
                yield BadRow(line, unusable[position][0], text, position, unusable[position][1])

    def _scan(self, keep_rejects: bool, limit: int | None) -> str:
        return self._read(self._escape, ", store_rejects = true" * keep_rejects + _START_ONLY * bool(limit))

    def _read(self, escape: str, options: str = "") -> str:
        columns = ", ".join(f"cell_{position}: 'VARCHAR'" for position in range(self._width))
        dialect = f", auto_detect = false, delim = {sql_text(self._separator)}, escape = '{escape}'"
        return self._call("read_csv", f"{_OPTIONS}{dialect}, columns = {{{columns}}}{self._layout}{options}")

    def _count_rows(self, escape: str) -> int:
        try:
            return int(self.engine.rows(f"SELECT count(*) AS total FROM {self._read(escape)}")[0]["total"])
        except duckdb.InvalidInputException:
            return 0

    def _sniff(self, skip: int) -> str:
        """DuckDB's choice, unless it cuts the first rows unevenly and another does not, as where cells hold lists."""
        widths = {each: {len(row) for row in self._first_rows(each) if row} for each in _SEPARATORS}
        even = {each: min(seen) for each, seen in widths.items() if len(seen) == 1 and min(seen) > 1}
        wide = [each for each, width in even.items() if width > 2]
        if len(even) == len(wide) == 1:
            return wide[0]
        options = f"{_OPTIONS}{_START_ONLY}, all_varchar = true, sample_size = 2048, header = false, skip = {skip}"
        found = self.engine.rows(f"SELECT Delimiter, len(Columns) AS width FROM {self._call('sniff_csv', options)}")[0]
        sniffed = found["Delimiter"] if found["width"] > 1 else ","
        return sniffed if sniffed in even or not wide else wide[0]

    def _first_rows(self, separator: str) -> list[list[str]]:
        return [next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator)) for line in self._lines]

    def _find_header(self) -> tuple[list[str], int]:
        """The names, and how many rows are above them. Those fill at most half as many cells as the fullest row."""
        rows = self._first_rows(self._separator) or [[]]
        filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
        above = next((position for position, count in enumerate(filled) if 2 * count > max(filled)), 0)
        if sum(bool(_DATA_CELL.fullmatch(cell)) for cell in rows[above]) * 4 > sum(map(bool, rows[above])):
            raise NoHeader(self.shown, len(rows[above]))
        return rows[above], above

    def _fit_header(self, header: list[str], optional: Sequence[str]) -> list[str]:
        width = mode([len(row) for row in self._first_rows(self._separator) if row] or [0])
        for names in (header, [name for name in header if stored_name(name) not in optional]):
            if len(names) == width:
                return names
        raise FileFault(self.shown, f"its rows have {width} cells, but `header` lists {len(header)} names")

    def _rejected(self) -> dict[int, str]:
        """Why DuckDB turned records away, by its count of records, in which a quoted line break starts no new one."""
        query = "SELECT line, min(error_type::VARCHAR) FROM reject_errors GROUP BY line"
        return dict(self.engine.connection.execute(query).fetchall())

    def _records(self) -> Iterator[tuple[int, str, int]]:
        """Each record's first line, as a number and as text, and how many lines it takes."""
        escape = self._escape.strip('"') or None
        with self.path.open(encoding="utf-8", errors="replace") as stream:
            lines = enumerate(stream, 1)
            for number, text in lines:
                if not (text.count('"') % 2 or (escape and escape in text)):
                    yield number, text, 1
                    continue
                reader = csv.reader(
                    chain([text], (more for _, more in lines)), delimiter=self._separator, escapechar=escape
                )
                try:
                    next(reader)
                except csv.Error:
                    raise FileFault(self.shown, f"line {number}: a quote is left open") from None
                yield number, text, reader.line_num
