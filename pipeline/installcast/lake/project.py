"""Settings together with their workspace: the one argument that every task takes."""

import errno
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from installcast.config import Settings, load_settings, with_recipe
from installcast.lake.clouds import is_address
from installcast.lake.lake import Lake
from installcast.lake.storage import READ_ONLY, Storage
from installcast.schema.errors import InputError
from installcast.schema.hashing import safe_name
from installcast.schema.roles import DEFAULT_RECIPE

if TYPE_CHECKING:
    from installcast.lake.engine import DuckDB, Engine


@dataclass(frozen=True)
class Project:
    settings: Settings
    lake: Lake
    recipe: str = DEFAULT_RECIPE

    @classmethod
    def open(cls, config: str | Path) -> Self:
        settings = load_settings(config)
        try:
            return cls(settings, Lake(_storage(settings)))
        except OSError as error:
            if error.errno not in (*READ_ONLY, errno.ENOTDIR, errno.EEXIST):
                raise
            raise settings.error("workspace", f"cannot use {error.filename} as a folder: {error.strerror}") from None

    @property
    def folder(self) -> Path:
        """The workspace, or this machine's cache of it where it is in a bucket."""
        return self.lake.storage.folder

    def error(self, key: str, cause: str) -> InputError:
        return self.settings.error(key, cause)

    def with_recipe(self, recipe: str) -> Self:
        return replace(self, settings=with_recipe(self.settings, recipe), recipe=recipe)

    @contextmanager
    def engine(self) -> Iterator["Engine"]:
        """The configured engine, for attribution, features and examples."""
        with self._spark() if self.settings.engine == "spark" else self.duckdb() as engine:
            yield engine

    @contextmanager
    def duckdb(self) -> Iterator["DuckDB"]:
        from duckdb import OutOfMemoryException

        from installcast.lake.engine import DuckDB

        memory_gb = self.settings.memory_gb
        try:
            with self.lake.storage.scratch() as scratch, closing(DuckDB(scratch, memory_gb)) as engine:
                yield engine
        except OutOfMemoryException as error:
            told = str(error).splitlines()[0].removeprefix("Out of Memory Error: ")
            advice = f"raise it from {memory_gb}, or lower it if this machine has less to spare"
            raise self.error("memory_gb", f"a query ran out of memory ({told}); {advice}") from None

    @property
    def shards(self) -> int:
        return self.settings.shards

    def spark(self) -> Any:
        """The session, which lasts as long as the process."""
        if find_spec("pyspark") is None:
            key = "engine" if self.settings.engine == "spark" else "shards"
            raise self.settings.error(key, "Spark is not installed; install installcast with its extra, [spark]")
        from installcast.lake.spark import application

        return application(self.settings.memory_gb, self.shards)

    @contextmanager
    def _spark(self) -> Iterator["Engine"]:
        session = self.spark()
        from installcast.lake.spark import Spark
        from installcast.lake.spark_cluster import SparkCluster

        storage, is_local = self.lake.storage, session.sparkContext.master.startswith("local")
        with storage.scratch() as scratch:
            engine = Spark(scratch, session) if is_local else SparkCluster(scratch, session, storage)
            with closing(engine):
                yield engine


def storage_at(workspace: str, caches: Path) -> Storage:
    """From a folder's absolute path, or from a bucket's address."""
    if not is_address(workspace):
        return Storage(Path(workspace))
    from installcast.lake.bucket import Bucket
    from installcast.lake.bucket_storage import BucketStorage

    bucket = Bucket(workspace)
    return BucketStorage(bucket, caches / safe_name(bucket.url))


def _storage(settings: Settings) -> Storage:
    workspace = settings.workspace if is_address(settings.workspace) else str(settings.resolve(settings.workspace))
    return storage_at(workspace, settings.resolve(os.getenv("INSTALLCAST_CACHE") or ".installcast"))
