"""The reader of JSON Lines."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from installcast.config.sources import Source
from installcast.ingest.formats.decoding import first_bytes
from installcast.ingest.formats.reader import (
    LONG_LINE,
    MAX_LINE_BYTES,
    MAX_MEMBERS,
    BadRow,
    FileFault,
    Reader,
    Unusable,
)
from installcast.schema.columns import sql_text, stored_name

_OPTIONS = f", compression = 'none', maximum_object_size = {MAX_LINE_BYTES}"
_MAX_DEPTH = 8


class JsonLinesReader(Reader):
    unreadable = f"it cannot be read as JSON Lines: an object is broken, or {LONG_LINE}"
    malformed = "json IS NULL OR NOT starts_with(json, '{')"

    def find_columns(self, source: Source, optional: Sequence[str]) -> None:
        if _shares_lines(self.path):
            objects = self._call("read_json_objects", f"{_OPTIONS}, format = 'unstructured'")
            self.path = self.scratch / "lines"
            self.engine.connection.execute(
                rf"COPY (SELECT regexp_replace(json, '[\r\n]', ' ', 'g') FROM {objects})"
                f" TO {sql_text(self.path)} (FORMAT csv, HEADER false, QUOTE '')"
            )
        self._objects = self._call("read_ndjson_objects", f"{_OPTIONS}, ignore_errors = true")
        self._pointers: list[str] = []
        self._places: dict[str, int] = {}  # of each column's pointer, from 1
        self.columns.omittable.append("")
        # Level by level, so that a key with a dot in it comes before the member of the same name.
        structs = {"": ""}
        for _ in range(_MAX_DEPTH):
            structs = structs and self._add_members(structs)
        self._limit_columns(len(self.cells))
        if not self.cells:
            raise FileFault(self.shown, "no line holds a JSON object; JSON Lines has one object on each line")

    def skip(self, columns: Collection[str]) -> None:
        """Each pointer is sought among all of an object's keys, so the cost grows with the square of their number."""
        places = {column: place for column, place in self._places.items() if column in self.cells}
        kept = {column: place for column, place in places.items() if column not in columns}
        self._pointers = [self._pointers[place - 1] for place in kept.values()]
        self._places = {column: place for place, column in enumerate(kept, 1)}
        for column, place in places.items():
            cell = f"cells[{self._places[column]}]" if column in kept else "NULL::VARCHAR"
            self.cells[column] = self.cells[column].replace(f"cells[{place}]", cell)

    def bad_rows(self, unusable: Unusable) -> Iterator[BadRow]:
        with self.path.open(encoding="utf-8", errors="replace") as stream:
            filled = ((line, text) for line, text in enumerate(stream, 1) if text.strip(" \t\r\n\xa0\ufeff"))
            for position, (line, text) in zip(range(max(unusable, default=-1) + 1), filled, strict=False):
                if position in unusable:
                    yield BadRow(line, unusable[position][0], text, position, unusable[position][1])

    def _scan(self, keep_rejects: bool, limit: int | None) -> str:
        pointers = ", ".join(map(sql_text, self._pointers))
        return f"(SELECT json, json_extract_string(json, [{pointers}]) AS cells FROM {self._objects})"

    def _add_members(self, structs: dict[str, str]) -> dict[str, str]:
        """Add the members of objects, given as {JSON pointer: name}, and return those that are objects in turn."""
        pointers = f"[{', '.join(map(sql_text, structs))}]"
        values = "json" if "" in structs else f"unnest(json_extract(json, {pointers}))"
        found = self.engine.rows(
            # A stray object or array among plain values does not make the column a nested one.
            "SELECT parent, key, count_if(type = 'OBJECT') * 100 > count_if(type <> 'NULL') AS is_struct,"
            " count_if(type = 'ARRAY') * 100 > count_if(type <> 'NULL') AS is_list,"
            " count(*) OVER (PARTITION BY parent) AS members"
            " FROM (SELECT parent, unnest(json_keys(value)) AS key, unnest(json_type(value, '$.*')) AS type"
            f" FROM (SELECT unnest({pointers}) AS parent, {values} AS value FROM {self._objects}))"
            " WHERE key IS NOT NULL GROUP BY parent, key"
            f" QUALIFY parent = '' OR members <= {MAX_MEMBERS} OR key = min(key) OVER (PARTITION BY parent)"
            " ORDER BY parent, key"
        )
        inner = {}
        for row in found:
            parent = structs[row["parent"]]
            name = f"{parent}.{row['key']}" if row["parent"] else row["key"]
            pointer = f"{row['parent']}/{row['key'].replace('~', '~0').replace('/', '~1')}"
            if row["parent"] and row["members"] > MAX_MEMBERS:
                self.columns.structs.remove(parent)
                self.columns.nested_lists.append(parent)
            elif row["is_struct"]:
                self.columns.structs.append(name)
                inner[pointer] = name
            elif row["is_list"] and self._has_nested_items(pointer):
                self.columns.nested_lists.append(name)
            else:
                self._pointers.append(pointer)
                add = self.add_list if row["is_list"] else self.add_column
                add(name, f"cells[{len(self._pointers)}]", unless_present=bool(row["parent"]))
                self._places.setdefault(stored_name(name.strip()), len(self._pointers))
        return inner

    def _has_nested_items(self, pointer: str) -> bool:
        types = (
            f"SELECT unnest(json_type(json_extract(json, {sql_text(pointer)}), '$[*]')) AS type FROM {self._objects}"
        )
        query = f"SELECT count_if(type IN ('OBJECT', 'ARRAY')) * 100 > count(*) AS nested FROM ({types})"
        return bool(self.engine.rows(query)[0]["nested"])


def _shares_lines(path: Path) -> bool:
    """Whether the second object follows the first on its line. Firehose puts nothing between them."""
    start = first_bytes(path, MAX_LINE_BYTES).decode("utf-8-sig", "replace").lstrip()
    with suppress(ValueError, RecursionError):
        return start[json.JSONDecoder().raw_decode(start)[1] :].lstrip(" ").startswith("{")
    return False
