"""The same SQL on Spark. Here its executors are threads of this machine; `spark_cluster` has those on others."""

import os
import shutil
import sys
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark import SparkConf, SparkContext, errors
from pyspark.logger import PySparkLogger
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from sqlglot.errors import SqlglotError

from installcast.lake.engine import Engine
from installcast.lake.spark_dialect import to_spark
from installcast.schema.errors import InputError

# Results depend on these, so they overrule the user's spark-defaults.conf.
_SEMANTICS = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.timestampType": "TIMESTAMP_NTZ",
    "spark.sql.variable.substitute": "false",  # or `${name}` in a user's value would be replaced
}
_LOCAL_DEFAULTS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.log.level": "FATAL",  # an error is raised here too
}
_STARTING = threading.Lock()


class Spark(Engine):
    query_errors = (
        *(SqlglotError, errors.AnalysisException, errors.ArithmeticException, errors.DateTimeException),
        *(errors.IllegalArgumentException, errors.SparkRuntimeException),
    )

    def __init__(self, scratch: Path, application: SparkSession) -> None:
        self._session = application.newSession()  # with views of its own
        self._scratch = scratch
        for name, value in _SEMANTICS.items():
            self._session.conf.set(name, value)

    def columns(self, view: str) -> list[str]:
        return list(self._session.table(view).columns)

    def define(self, name: str, sql: str) -> None:
        self._session.sql(to_spark(sql)).createOrReplaceTempView(name)

    def load(self, name: str, table: pa.Table) -> None:
        pq.write_table(table, self._scratch / f"{name}.parquet")
        self.view(name, [self._scratch / f"{name}.parquet"], {})

    def query(self, sql: str) -> pa.Table:
        return self._session.sql(to_spark(sql)).toArrow()

    def write(self, sql: str, path: Path) -> int:
        """Executors write their parts side by side, and this process streams those into the one file."""
        folder = self._scratch / "parts"
        self._session.sql(to_spark(sql)).write.parquet(f"file:{folder}")
        parts = sorted(folder.glob("part-*"))
        schema = nullable(pq.read_schema(parts[0]))
        with pq.ParquetWriter(path, schema, compression="zstd") as writer:
            for part in parts:
                for batch in pq.ParquetFile(part).iter_batches():
                    writer.write_batch(batch.cast(schema))
        shutil.rmtree(folder)
        return int(pq.read_metadata(path).num_rows)

    def close(self) -> None:
        """The application takes seconds to start, so it lives as long as the process."""

    def _read_parquet(self, name: str, paths: Sequence[Path]) -> tuple[str, list[str]]:
        schema = pa.unify_schemas([pq.read_schema(path) for path in paths], promote_options="permissive")
        reader = self._session.read.schema(from_arrow_schema(schema, prefer_timestamp_ntz=True))
        reader.parquet(*map(_literal_path, paths)).createOrReplaceTempView(f"{name}_files")
        return f"{name}_files", list(schema.names)


def application(memory_gb: int, shards: int = 1) -> SparkSession:
    """Start Spark as spark-defaults.conf says, or else on this machine's loopback address."""
    with _STARTING:
        return _application(memory_gb, shards)


@cache
def _application(memory_gb: int, shards: int) -> SparkSession:
    PySparkLogger.getLogger("SQLQueryContextLogger").disabled = True  # it repeats each error, with a Java trace
    launch = SparkConf().set("spark.driver.memory", f"{memory_gb}g").set("spark.ui.showConsoleProgress", "false")
    try:
        SparkContext._ensure_initialized(conf=launch)  # starts Java, which reads the user's defaults
    except errors.PySparkException as error:
        raise InputError("Spark did not start; it needs Java 17 or later, on PATH or in JAVA_HOME") from error
    options = SparkConf().setIfMissing("spark.master", "local[*]").setAppName("installcast")
    if options.get("spark.master") == "local[*]":  # a fit's shards all run at once
        options.setMaster(f"local[{max(shards, os.cpu_count() or 1)}]")
    if options.get("spark.master").startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        for name, value in _LOCAL_DEFAULTS.items():
            options.setIfMissing(name, value)
    return SparkSession.builder.config(conf=options).getOrCreate()


def _literal_path(path: Path) -> str:
    """Keep Hadoop from reading a folder such as `logs [old]` as a pattern, or from looking for it in HDFS."""
    return "file:" + "".join(f"\\{character}" if character in "*?[]{}\\" else character for character in str(path))


def nullable(schema: pa.Schema) -> pa.Schema:
    """Spark marks the columns that it can prove are never empty, which DuckDB's files do not."""
    return pa.schema(field.with_nullable(True) for field in schema)
