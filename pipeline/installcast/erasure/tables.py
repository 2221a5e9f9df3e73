"""Removing forgotten users' rows from stored tables, replaced ones included."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from installcast.features.artifact import AGGREGATES, SNAPSHOTS
from installcast.features.feature import KEY
from installcast.ingest import FILES
from installcast.ingest.forgotten import USER, Forgotten, parent_log, user_columns
from installcast.lake import ADMITTED, EVENTS, Manifest, Project
from installcast.lake.checksums import add_checksum
from installcast.lake.engine import DuckDB, literal_path
from installcast.schema.columns import sql_text
from installcast.schema.errors import DamagedError
from installcast.schema.hashing import fingerprint
from installcast.schema.ids import canonical_id
from installcast.schema.score_log import SCORE_LOG

REQUEST = "request"


class StoredTable(NamedTuple):
    kind: str  # and key, of its manifest
    key: str
    name: str


class TableEraser:
    def __init__(
        self, project: Project, engine: DuckDB, forgotten: Forgotten, parts: Mapping[str, StoredTable]
    ) -> None:
        """`parts` are the files whose keys do not say of which table they are."""
        self._parts = parts
        self._project, self._engine, self._storage = project, engine, project.lake.storage
        self.seen: set[int] = set()  # the hashes that some row had
        self.rows_left: dict[str, int] = {}  # by key
        self._use(forgotten)

    def follow_links(self, keys: Sequence[str]) -> Forgotten:
        """Add, and return, the `user_id` of the users' rows, and the parents by which alone an outcome is theirs.

        Their requests are sought too, for the score log, but need not be remembered.
        """
        settings, lasting = self._project.settings, self._forgotten
        for name, log in settings.logs.named.items():  # parents come first
            parts = [key for key in keys if key.startswith(f"data/{FILES.path(name)}/") and f"/{name}-" in key]
            request = log.column("request_id") or ""
            rows = list(self._their_rows(parts, ["event_id", "parent_id", "user_id", request]))
            users, parents = _ids(rows, "user_id"), _ids((row for row in rows if not row.get("user_id")), "parent_id")
            lasting = lasting.plus(users).plus(parents, parent_log(settings, name) or name)
            self._use(self._forgotten.plus(users).plus(_ids(rows, "event_id"), name).plus(_ids(rows, request), REQUEST))
        return lasting

    def erase(self, key: str) -> int:
        """The number of rows that were removed, or lost their text."""
        with suppress(DamagedError):  # it has been set aside, and goes with all that was
            path = self._storage.table(key, decode=True)
            if Path(key).name.startswith("quarantine-"):
                return self._mask_quarantine(key, path)
            positions = self._positions(key, path)
            with pq.ParquetFile(path) as file:
                self.rows_left[key] = file.metadata.num_rows - len(positions)
                if len(positions):
                    self._replace(key, file.schema_arrow, _without(file, positions))
            return len(positions)
        return 0

    def users_among(self, ids: Sequence[str]) -> list[int]:
        """The positions of those that are forgotten."""
        self._engine.load("listed", pa.table({"id": pa.array(ids, pa.string()), "position": np.arange(len(ids))}))
        query = f"SELECT position FROM listed WHERE {self._forgotten.hash_sql('id', USER)} IN (FROM forgotten)"
        return [row["position"] for row in self._engine.rows(query)]

    def recount(self, file: Manifest) -> Manifest:
        """A read file's manifest with the rows that its parts have left. If they lost any, all built on it is stale."""
        read, source = FILES.result(file), FILES.scope(file)
        lost = {
            (stream, day): count
            for stream, days in read.parts.items()
            for day, part in days.items()
            if (keys := file.files.get(f"{stream}/{day}")) and all(key in self.rows_left for key in keys)
            if (count := part.rows - sum(map(self.rows_left.__getitem__, keys)))
        }
        if not lost:
            return file
        unwanted = read.other_kinds
        for (stream, day), count in lost.items():
            part = read.parts[stream][day]
            part.rows, part.digest = part.rows - count, fingerprint([part.digest, count])
            if stream == source:  # as they count when the file is read again
                part.other_kinds, unwanted = part.other_kinds + count, unwanted + count
        facts = file.facts | read.model_dump(mode="json", include={"parts"}) | {"other_kinds": unwanted}
        return file.model_copy(update={"facts": facts, "digest": fingerprint([file.digest, facts["parts"]])})

    def _use(self, forgotten: Forgotten) -> None:
        self._forgotten = forgotten
        forgotten.load(self._engine)

    def _their_rows(self, keys: Iterable[str], columns: Sequence[str]) -> Iterator[dict[str, Any]]:
        for key in keys:
            with suppress(DamagedError):
                if len(positions := self._positions(key, path := self._storage.table(key, decode=True))):
                    with pq.ParquetFile(path) as file:
                        present = [name for name in columns if name in file.schema_arrow.names]
                        yield from file.read(present).take(positions).to_pylist()

    def _positions(self, key: str, path: Path) -> np.ndarray[Any, Any]:
        hashes = self._row_hashes(key, pq.read_schema(path).names)
        if not hashes:
            return np.zeros(0, np.int64)
        scan = f"read_parquet({sql_text(literal_path(path))}, file_row_number = true, hive_partitioning = false)"
        rows = f"SELECT file_row_number AS position, unnest([{', '.join(hashes)}]) AS hash FROM {scan}"
        found = self._engine.query(f"FROM ({rows}) SEMI JOIN forgotten USING (hash)")
        self.seen.update(found["hash"].unique().to_pylist())
        return np.unique(found["position"].to_numpy())

    def _row_hashes(self, key: str, columns: Sequence[str]) -> list[str]:
        if key.startswith(f"{SCORE_LOG}/"):
            return [self._forgotten.hash_sql("request_id", REQUEST)]
        table = self._parts.get(key) or _table_at(key)
        kind, scope, *_ = (*table.kind.split("/"), None)
        source = scope if kind in (FILES.name, EVENTS.name, ADMITTED.name) else None
        hashes = self._forgotten.row_hashes(self._project.settings, source, columns)
        if KEY in columns and kind in (AGGREGATES.name, SNAPSHOTS.name) and self._is_keyed_by_user(table):
            hashes.append(self._forgotten.hash_sql(KEY))
        return hashes

    def _is_keyed_by_user(self, table: StoredTable) -> bool:
        """A feature's table is, unless it is named for another column, or its SQL feature has another `key`."""
        manifest = self._project.lake.manifest(table.kind, table.key)
        column = (manifest.settings.get("key") if manifest else None) or table.name
        return not column.startswith("c_") or column in user_columns(self._project.settings)

    def _mask_quarantine(self, key: str, path: Path) -> int:
        with pq.ParquetFile(path) as file:
            rows, schema = file.read().to_pylist(), file.schema_arrow
        changed = 0
        for row in rows:
            before = row["reason"], row["text"]
            row["reason"], row["text"] = self._forgotten.masked_row(*before)
            changed += before != (row["reason"], row["text"])
        if changed:
            self._replace(key, schema, [pa.RecordBatch.from_pylist(rows, schema)])
        return changed

    def _replace(self, key: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        with self._storage.scratch() as scratch:
            with pq.ParquetWriter(file := scratch / "table", schema, compression="zstd") as writer:
                for batch in batches:
                    writer.write_batch(batch)
            add_checksum(file)
            self._storage.replace(key, file)


def _table_at(key: str) -> StoredTable:
    kind, day, _, name = key.removeprefix("data/").rsplit("/", 3)
    return StoredTable(kind, day, name.removesuffix(".parquet"))


def _without(file: pq.ParquetFile, positions: np.ndarray[Any, Any]) -> Iterator[pa.RecordBatch]:
    kept, start = np.ones(file.metadata.num_rows, np.bool_), 0
    kept[positions] = False
    for batch in file.iter_batches():
        yield batch.filter(kept[start : (start := start + batch.num_rows)])


def _ids(rows: Iterable[dict[str, Any]], column: str) -> set[str]:
    return set(filter(None, (canonical_id(row.get(column)) for row in rows)))
