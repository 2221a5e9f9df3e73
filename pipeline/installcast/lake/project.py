"""Settings together with their workspace: the one argument that every task takes."""

import errno
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Self

from installcast.config import Settings, load_settings, with_recipe
from installcast.lake.bucket import SCHEME, Bucket
from installcast.lake.lake import Lake
from installcast.lake.s3_storage import S3Storage
from installcast.lake.storage import Storage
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
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
                raise
            raise settings.error("workspace", f"cannot use {error.filename} as a folder: {error.strerror}") from None

    @property
    def folder(self) -> Path:
        """The workspace, or this machine's cache of it where it is on S3."""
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
        from installcast.lake.engine import DuckDB

        with self.lake.storage.scratch() as scratch, closing(DuckDB(scratch, self.settings.memory_gb)) as engine:
            yield engine

    @contextmanager
    def _spark(self) -> Iterator["Engine"]:
        if find_spec("pyspark") is None:
            raise self.settings.error("engine", "Spark is not installed; install installcast with its extra, [spark]")
        from installcast.lake.spark import Spark

        with self.lake.storage.scratch() as scratch:
            yield Spark(scratch, self.settings.memory_gb)


def _storage(settings: Settings) -> Storage:
    if not settings.workspace.startswith(SCHEME):
        if "://" in settings.workspace:
            raise settings.error("workspace", f"{settings.workspace!r} is neither a folder nor an s3:// address")
        return Storage(settings.resolve(settings.workspace))
    bucket = Bucket(settings.workspace)
    caches = settings.resolve(os.getenv("INSTALLCAST_CACHE") or ".installcast")
    return S3Storage(bucket, caches / safe_name(bucket.url))
