"""Spark on other machines. Executors read and write the workspace themselves, and the driver sees only keys.

They do so in Python, through the same storage as every task. So they need no Hadoop connector and no shared folder,
and each file's checksum is verified and added as anywhere else.
"""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark import TaskContext
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from installcast.lake.lake import Lake
from installcast.lake.manifest import PARTS, Manifest
from installcast.lake.project import storage_at
from installcast.lake.spark import Spark, nullable
from installcast.lake.spark_dialect import to_spark
from installcast.lake.storage import TABLE_PARTS, Storage

Batches = Iterable[pa.RecordBatch]

_schemas: dict[str, pa.Schema] = {}  # by address, since stored files never change their columns


class SparkCluster(Spark):
    def __init__(self, scratch: Path, application: SparkSession, storage: Storage) -> None:
        super().__init__(scratch, application)
        self._storage, self._workspace = storage, storage.address("")
        self._folder, self._sent = f"{TABLE_PARTS}/{uuid.uuid4().hex}", list[str]()

    def paths(self, lake: Lake, manifests: Iterable[Manifest], table: str) -> list[Path]:
        return [self._storage.folder / key for manifest in manifests for key in manifest.files.get(table, ())]

    def write(self, sql: str, path: Path) -> int:
        result = self._session.sql(to_spark(sql))
        store = partial(_store_part, self._workspace, f"{self._folder}/{uuid.uuid4().hex[:8]}")
        parts = sorted(result.mapInArrow(store, "key string, total long").collect())
        if parts:
            path.with_name(path.name + PARTS).write_text("\n".join(key for key, _ in parts))
        else:
            pq.write_table(nullable(to_arrow_schema(result.schema)).empty_table(), path)
        return sum(rows for _, rows in parts)

    def close(self) -> None:
        for key in self._sent:
            self._storage.delete(key)

    def _read_parquet(self, name: str, paths: Sequence[Path]) -> tuple[str, list[str]]:
        keys = [key for path in paths for key in self._keys(path)]
        if unknown := [key for key in keys if self._storage.address(key) not in _schemas]:
            found = self._session.sparkContext.parallelize(unknown).map(partial(_read_schema, self._workspace))
            _schemas.update(zip(map(self._storage.address, unknown), found.collect(), strict=True))
        schema = pa.unify_schemas([_schemas[self._storage.address(key)] for key in keys], promote_options="permissive")
        columns = from_arrow_schema(nullable(schema), prefer_timestamp_ntz=True)
        read = partial(_read_files, self._workspace, keys, to_arrow_schema(columns))
        files = self._session.range(len(keys), numPartitions=len(keys))
        files.mapInArrow(read, columns).createOrReplaceTempView(f"{name}_files")
        return f"{name}_files", list(schema.names)

    def _keys(self, path: Path) -> list[str]:
        if (listing := path.with_name(path.name + PARTS)).exists():
            return listing.read_text().split()
        if path.is_relative_to(self._storage.folder / "data"):
            return [path.relative_to(self._storage.folder).as_posix()]
        # A small table that this process made.
        self._sent.append(key := f"{self._folder}/{uuid.uuid4().hex[:8]}.parquet")
        self._storage.upload(key, path)
        _schemas[self._storage.address(key)] = pq.read_schema(path)
        return [key]


@cache
def _executors_storage(workspace: str) -> Storage:
    """Its copies of a bucket's files are in the executor's own folder, which Spark cleans up."""
    return storage_at(workspace, Path.cwd())


def _read_schema(workspace: str, key: str) -> pa.Schema:
    return pq.read_schema(_executors_storage(workspace).table(key))


def _read_files(workspace: str, keys: Sequence[str], schema: pa.Schema, numbers: Batches) -> Iterator[pa.RecordBatch]:
    for key in (keys[number] for batch in numbers for number in batch[0].to_pylist()):
        with pq.ParquetFile(_executors_storage(workspace).table(key)) as file:
            for batch in file.iter_batches():
                held = dict(zip(batch.schema.names, batch.columns, strict=True))
                columns = [held.get(field.name, pa.nulls(batch.num_rows)).cast(field.type) for field in schema]
                yield pa.record_batch(columns, schema=schema)


def _store_part(workspace: str, stem: str, batches: Batches) -> Iterator[pa.RecordBatch]:
    """Each try has a key of its own, and only those that Spark reports become part of the table."""
    storage, task, batches, rows = _executors_storage(workspace), TaskContext.get(), iter(batches), 0
    if (first := next(batches, None)) is None:
        return
    key = f"{stem}-{task.partitionId():05d}-{task.taskAttemptId()}.parquet"
    with storage.scratch() as scratch:
        with pq.ParquetWriter(scratch / "part.parquet", nullable(first.schema), compression="zstd") as writer:
            for batch in chain([first], batches):
                writer.write_batch(batch.cast(writer.schema))
                rows += batch.num_rows
        storage.upload(key, scratch / "part.parquet")
    yield pa.record_batch({"key": [key], "total": [rows]})
