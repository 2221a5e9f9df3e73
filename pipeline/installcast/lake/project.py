"""Settings together with their workspace: the one argument that every task takes."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from installcast.config import Settings, load_settings, with_recipe
from installcast.lake.lake import Lake
from installcast.lake.storage import Storage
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
            if settings.workspace.startswith("s3://"):
                return cls(settings, Lake(Storage(settings.resolve(".installcast"), settings.workspace)))
            return cls(settings, Lake(Storage(settings.resolve(settings.workspace))))
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise settings.error("workspace", f"cannot use {error.filename} as a folder: {error.strerror}") from None

    @property
    def folder(self) -> Path:
        """The workspace, or this machine's cache of it where it is on S3."""
        return self.lake.storage.folder

    def with_recipe(self, recipe: str) -> Self:
        return replace(self, settings=with_recipe(self.settings, recipe), recipe=recipe)

    @contextmanager
    def engine(self) -> Iterator["Engine"]:
        """The configured engine, for attribution, features and examples."""
        with self.duckdb() as engine:
            yield engine

    @contextmanager
    def duckdb(self) -> Iterator["DuckDB"]:
        from installcast.lake.engine import DuckDB

        with self.lake.storage.scratch() as scratch, closing(DuckDB(scratch, self.settings.memory_gb)) as engine:
            yield engine
