"""Running SQL over Parquet files. Queries are written once, in DuckDB's dialect."""

import os
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from installcast.lake.lake import Lake
from installcast.lake.manifest import Manifest
from installcast.schema.columns import sql_text


class Engine(ABC):
    query_errors: tuple[type[Exception], ...]  # what is raised when the query, and not the machine, is at fault

    def paths(self, lake: Lake, manifests: Iterable[Manifest], table: str) -> list[Path]:
        """A stored table's files, for `view` alone: an engine on other machines does not fetch them here."""
        return lake.paths(manifests, table)

    def view(self, name: str, paths: Sequence[Path], required: Mapping[str, str]) -> None:
        """Name the union of Parquet files. A `required` column that no file has is empty, of the given SQL type."""
        source, present = self._read_parquet(name, paths) if paths else (None, [])
        absent = [f"CAST(NULL AS {kind}) AS {column}" for column, kind in required.items() if column not in present]
        selected = ", ".join([*present, *absent])
        self.define(name, f"SELECT {selected} FROM {source}" if source else f"SELECT {selected} WHERE FALSE")

    def rows(self, sql: str) -> list[dict[str, Any]]:
        result: list[dict[str, Any]] = self.query(sql).to_pylist()
        return result

    @abstractmethod
    def columns(self, view: str) -> list[str]: ...

    @abstractmethod
    def define(self, name: str, sql: str) -> None:
        """Name a query, replacing any of that name. A fault in it may show only when it is read."""

    @abstractmethod
    def load(self, name: str, table: pa.Table) -> None:
        """Name a small table that is in memory."""

    @abstractmethod
    def query(self, sql: str) -> pa.Table:
        """Fetch a result that fits in memory."""

    @abstractmethod
    def write(self, sql: str, path: Path) -> int:
        """Write a result as Parquet, for `view` or as a step's output, and return its number of rows."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _read_parquet(self, name: str, paths: Sequence[Path]) -> tuple[str, list[str]]:
        """What to select the files' rows from, and their columns."""


# Starting a database takes longer than most steps' queries, so an engine leaves its own, emptied, to the next.
# They are kept by memory limit, since setting that returns all freed memory to the system, to be asked for again.
_idle_databases: defaultdict[int, list[duckdb.DuckDBPyConnection]] = defaultdict(list)
os.register_at_fork(before=_idle_databases.clear)  # a child would lack their threads


class DuckDB(Engine):
    query_errors = (duckdb.ProgrammingError, duckdb.DataError)

    def __init__(self, scratch: Path, memory_gb: int) -> None:
        self._idle = _idle_databases[memory_gb]
        try:
            self._database = self._idle.pop()
        except IndexError:
            config = {"autoinstall_known_extensions": False, "enable_external_file_cache": False}
            self._database = duckdb.connect(config={**config, "memory_limit": f"{memory_gb}GB"})
            self._database.execute("SET GLOBAL TimeZone = 'UTC'")
        self.connection = self._database.cursor()  # its views and tables are temporary, and end with it
        self.connection.execute(
            f"SET temp_directory = {sql_text(scratch)};"
            "SET preserve_insertion_order = false; SET enable_progress_bar = false"
        )

    def columns(self, view: str) -> list[str]:
        return list(self.connection.sql(f"FROM {view}").columns)

    def define(self, name: str, sql: str) -> None:
        self.connection.execute(f"CREATE OR REPLACE TEMP VIEW {name} WITH (defer_binding) AS {sql}")

    def load(self, name: str, table: pa.Table) -> None:
        self.connection.register(name, table)

    def query(self, sql: str) -> pa.Table:
        return self.connection.sql(sql).to_arrow_table()

    def rows(self, sql: str) -> list[dict[str, Any]]:
        """Not through Arrow, for which DuckDB plans the query twice."""
        result = self.connection.execute(sql)
        names = [column[0] for column in result.description]
        return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    def write(self, sql: str, path: Path) -> int:
        # Not PARQUET_VERSION V2: it saves 2%, and Arrow cannot read DuckDB's deltas of far-apart 32-bit integers.
        options = "FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, WRITE_BLOOM_FILTER false"
        return int(self.connection.execute(f"COPY ({sql}) TO {sql_text(path)} ({options})").fetchall()[0][0])

    def close(self) -> None:
        self.connection.close()
        with suppress(duckdb.Error):  # one that has spilt keeps its folder, and one that has failed is of no more use
            self._database.execute("SET temp_directory = ''")
            self._idle.append(self._database)
            return
        self._database.close()

    def _read_parquet(self, name: str, paths: Sequence[Path]) -> tuple[str, list[str]]:
        schemas = [_schema(path, path.stat().st_mtime_ns) for path in paths]
        files = ", ".join(sql_text(literal_path(path)) for path in paths)
        differ = any(schema != schemas[0] for schema in schemas)  # by name, each query would read every footer
        source = f"read_parquet([{files}], union_by_name = {differ}, hive_partitioning = false)"
        return source, list(dict.fromkeys(name for schema in schemas for name in schema.names))


@lru_cache(maxsize=4096)  # most files are in many days' windows
def _schema(path: Path, _written: int) -> pa.Schema:
    return pq.read_metadata(path).schema.to_arrow_schema()


def literal_path(path: Path) -> str:
    """Keep DuckDB from reading a folder such as `logs [old]` as a pattern."""
    return "".join(f"[{character}]" if character in "*?[" else character for character in str(path))
