"""Running SQL over Parquet files. Queries are written once, in DuckDB's dialect."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from installcast.lake.parquet_footers import read_footer
from installcast.schema.columns import sql_text


class Engine(ABC):
    query_errors: tuple[type[Exception], ...]  # what is raised when the query, and not the machine, is at fault

    def view(self, name: str, paths: Sequence[Path], required: Mapping[str, str]) -> None:
        """Name the union of Parquet files. A `required` column that no file has is empty, of the given SQL type."""
        if paths:
            self._read_parquet(f"{name}_files", paths)
        present = self.columns(f"{name}_files") if paths else []
        absent = [f"CAST(NULL AS {kind}) AS {column}" for column, kind in required.items() if column not in present]
        source = f"FROM {name}_files" if paths else "WHERE FALSE"
        self.define(name, f"SELECT {', '.join([*present, *absent])} {source}")

    def rows(self, sql: str) -> list[dict[str, Any]]:
        result: list[dict[str, Any]] = self.query(sql).to_pylist()
        return result

    def columns(self, view: str) -> list[str]:
        return list(self.query(f"SELECT * FROM {view} LIMIT 0").column_names)

    @abstractmethod
    def define(self, name: str, sql: str) -> None:
        """Name a query, replacing any of that name."""

    @abstractmethod
    def load(self, name: str, table: pa.Table) -> None:
        """Name a small table that is in memory."""

    @abstractmethod
    def query(self, sql: str) -> pa.Table:
        """Fetch a result that fits in memory."""

    @abstractmethod
    def write(self, sql: str, path: Path) -> int:
        """Write a result as one Parquet file, and return its number of rows."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _read_parquet(self, name: str, paths: Sequence[Path]) -> None: ...


class DuckDB(Engine):
    query_errors = (duckdb.ProgrammingError, duckdb.DataError)

    def __init__(self, scratch: Path, memory_gb: int) -> None:
        self.connection = duckdb.connect(
            config={
                "temp_directory": str(scratch),
                "memory_limit": f"{memory_gb}GB",
                "preserve_insertion_order": False,
                "autoinstall_known_extensions": False,
            }
        )
        self.connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")

    def define(self, name: str, sql: str) -> None:
        self.connection.execute(f"CREATE OR REPLACE TEMP VIEW {name} AS {sql}")

    def load(self, name: str, table: pa.Table) -> None:
        self.connection.register(name, table)

    def query(self, sql: str) -> pa.Table:
        return self.connection.sql(sql).to_arrow_table()

    def write(self, sql: str, path: Path) -> int:
        return int(self.connection.execute(f"COPY ({sql}) TO {sql_text(path)} (FORMAT parquet)").fetchall()[0][0])

    def close(self) -> None:
        self.connection.close()

    def _read_parquet(self, name: str, paths: Sequence[Path]) -> None:
        files = ", ".join(sql_text(literal_path(path)) for path in paths)
        try:
            self.define(name, f"SELECT * FROM read_parquet([{files}], union_by_name = true, hive_partitioning = false)")
        except duckdb.Error:
            for path in paths:
                read_footer(path)  # names the file at fault, if one is
            raise


def literal_path(path: Path) -> str:
    """Keep DuckDB from reading a folder such as `logs [old]` as a pattern."""
    return "".join(f"[{character}]" if character in "*?[" else character for character in str(path))
