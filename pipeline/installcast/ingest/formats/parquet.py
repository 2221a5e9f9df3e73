"""The reader of Parquet."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from installcast.config.sources import Source
from installcast.ingest.formats.reader import MAX_MEMBERS, BadRow, Reader, Unusable
from installcast.schema.columns import sql_text

_AS_TEXT = {
    # One blank makes pandas store whole ids as floats, and warehouses store them as decimals. Both must match 7.
    **dict.fromkeys(
        ("double", "float", "decimal"), r"CASE WHEN NOT isnan({0}) THEN regexp_replace({0}::VARCHAR, '\.0+$', '') END"
    ),
    # Impala and older Hive do not mark text as text.
    "blob": "coalesce(try(decode({0})), lower(hex({0})))",
}
_LISTS = ("list", "array")


def _plain_item(kind: Any) -> Any:
    """The type of a list's items, unless they are nested in turn."""
    item = kind.children[0][1] if kind.id in _LISTS else None
    return None if item is None or item.id in (*_LISTS, "struct", "map") else item


def _as_text(value: str, kind: Any) -> str:
    return _AS_TEXT.get(kind.id, "CAST({0} AS VARCHAR)").format(value)


class ParquetReader(Reader):
    typed = True

    def find_columns(self, source: Source, optional: Sequence[str]) -> None:
        table = self.engine.connection.sql(f"FROM {self._scan()}")
        values = (f"#{position}" for position in range(1, len(table.columns) + 1))
        # Members join at the end, so a column with a dot in its name comes before the member of the same name.
        waiting = deque(zip(table.columns, values, table.types, strict=True))
        while waiting:
            name, value, kind = waiting.popleft()
            if members := self._members(name, value, kind):
                self.columns.structs.append(name)
                waiting += [(f"{name}.{member}", sql, inner) for member, sql, inner in members]
            elif (item := _plain_item(kind)) is not None:
                array = f"to_json(list_transform({value}, lambda item: {_as_text('item', item)}))::VARCHAR"
                self.add_list(name, array, unless_present=not value.startswith("#"))
            elif kind.id in (*_LISTS, "map"):
                self.columns.nested_lists.append(name)
            else:
                if kind.id == "null":  # what Arrow makes of a struct that is empty in every row
                    self.columns.omittable.append(f"{name.casefold()}.")
                self.add_column(name, _as_text(value, kind), unless_present=not value.startswith("#"))
        self._limit_columns(len(self.cells))

    def bad_rows(self, unusable: Unusable) -> Iterator[BadRow]:
        return (BadRow(position + 1, reason, None, position, day) for position, (reason, day) in unusable.items())

    def _scan(self, keep_rejects: bool = False, limit: int | None = None) -> str:
        return self._call("read_parquet")

    def _members(self, name: str, value: str, kind: Any) -> list[tuple[str, str, Any]]:
        """The name, the SQL and the type of each member of a struct, or of a map from text."""
        if kind.id == "struct":
            numbered = enumerate(kind.children, 1)
            return [(member, f"struct_extract_at({value}, {at})", inner) for at, (member, inner) in numbered]
        if kind.id != "map" or kind.children[0][1].id != "varchar":
            return []
        self.columns.omittable.append(f"{name.casefold()}.")
        query = f"SELECT DISTINCT unnest(map_keys({value})) AS key FROM {self._scan()} LIMIT {MAX_MEMBERS + 1}"
        keys = sorted(row["key"] for row in self.engine.rows(query))
        members = [(key, f"map_extract_value({value}, {sql_text(key)})", kind.children[1][1]) for key in keys]
        return members if len(keys) <= MAX_MEMBERS else []
