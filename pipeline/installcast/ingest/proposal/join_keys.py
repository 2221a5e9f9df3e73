"""Finding the columns by which two samples join."""

from installcast.ingest.proposal import names
from installcast.ingest.proposal.sampling import Column, Sample
from installcast.lake.engine import DuckDB
from installcast.schema.ids import canonical_id_sql

_MOST_KEYS_TRIED = 3
_LONG_ID = 8  # characters; two logs share no such value by chance


def find_link(engine: DuckDB, keyed: Sample, other: Sample, of_logs: bool = False) -> tuple[Column, Column] | None:
    """A column that identifies the rows of `keyed`, and the one of `other` with its name or else with its values.

    In logs some rows have no id, and many name an event that lies outside the sample.
    """
    keys = [
        column
        for column in keyed.columns.values()
        if column.distinct >= 0.9 * (max(column.filled, keyed.rows / 2) if of_logs else keyed.rows)
    ]
    keys.sort(key=lambda key: -key.distinct)
    by_name = {column.stored: column for column in other.columns.values()}
    for key in keys:
        if key.stored in by_name and not names.named(names.ROW_ID, [key.name]):  # each file's `id` is its own
            return key, by_name[key.stored]
    pairs = [(key, column) for key in keys[:_MOST_KEYS_TRIED] for column in other.columns.values()]
    found = [(_shared_values(engine, keyed, key, other, column), key, column) for key, column in pairs]
    # Small numbers turn up in any column, so most values must be keys, and the pair that shares most wins.
    likely = [
        (shared, key, column)
        for shared, key, column in found
        if 2 * shared > column.distinct > 2 or (of_logs and shared > 2 and min(map(len, key.commonest)) >= _LONG_ID)
    ]
    return max(likely, key=lambda link: link[0])[1:] if likely else None


def _shared_values(engine: DuckDB, keyed: Sample, key: Column, other: Sample, column: Column) -> int:
    keys, values = canonical_id_sql(key.stored), canonical_id_sql(column.stored)
    shared = f"SELECT {keys} AS value FROM {keyed.table} INTERSECT SELECT {values} FROM {other.table}"
    return int(engine.rows(f"SELECT count(value) AS total FROM ({shared})")[0]["total"])
