"""Finding the columns by which two samples join."""

from installcast.ingest.proposal import names
from installcast.ingest.proposal.sampling import Column, Sample
from installcast.lake.engine import DuckDB

_MOST_KEYS_TRIED = 3


def find_link(engine: DuckDB, keyed: Sample, other: Sample) -> tuple[Column, Column] | None:
    """A column that identifies the rows of `keyed`, and the one of `other` with its name or else with its values."""
    keys = [column for column in keyed.columns.values() if column.distinct >= 0.9 * keyed.rows]
    keys.sort(key=lambda key: -key.distinct)
    by_name = {column.stored: column for column in other.columns.values()}
    for key in keys:
        if key.stored in by_name and not names.named(names.ROW_ID, [key.name]):  # each file's `id` is its own
            return key, by_name[key.stored]
    pairs = [(key, column) for key in keys[:_MOST_KEYS_TRIED] for column in other.columns.values()]
    found = [(_shared_values(engine, keyed, key, other, column), key, column) for key, column in pairs]
    # Small numbers turn up in any column, so most values must be keys, and the pair that shares most wins.
    likely = [link for link in found if 2 * link[0] > link[2].distinct > 2]
    return max(likely, key=lambda link: link[0])[1:] if likely else None


def _shared_values(engine: DuckDB, keyed: Sample, key: Column, other: Sample, column: Column) -> int:
    shared = f"SELECT {key.stored} AS value FROM {keyed.table} INTERSECT SELECT {column.stored} FROM {other.table}"
    return int(engine.rows(f"SELECT count(value) AS total FROM ({shared})")[0]["total"])
