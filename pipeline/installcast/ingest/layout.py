"""What one source's files are expected to hold, gathered from all of the settings."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from installcast.config import Settings, with_recipe
from installcast.config.sources import Log, Source, Table
from installcast.ingest.artifact import FileParams
from installcast.ingest.formats import Reader, open_file
from installcast.ingest.locations import SourceFile, fixed_folder, partitions_in
from installcast.lake import Project
from installcast.schema.columns import BUILT_IN_FIELDS, stored_name
from installcast.schema.hashing import fingerprint
from installcast.schema.roles import DEFAULT_RECIPE, ID_ROLES, NUMERIC_ROLES, OUTCOME_ROLES, TIME_ROLES

_OWN_ID = {"impressions": "impression_id", "clicks": "click_id", "conversions": "conversion_id"}
_PARENT_ID = {"clicks": "impression_id", "conversions": "click_id"}


@dataclass(frozen=True)
class Need:
    """A column that the settings name, and the key that names it."""

    key: str
    column: str

    @property
    def stored(self) -> str:
        return stored_name(self.column)


@dataclass(frozen=True)
class Layout:
    settings: Settings
    name: str

    @cached_property
    def source(self) -> Source:
        return self.settings.sources[self.name]

    @property
    def log(self) -> Log | None:
        return self.source if isinstance(self.source, Log) else None

    @property
    def key(self) -> str:
        """Where the source stands in the settings."""
        return f"{'logs' if self.log else 'tables'}.{self.name}"

    @property
    def own_id(self) -> str | None:
        """The stored name of the column that identifies a row."""
        if isinstance(self.source, Table):
            return stored_name(self.source.key)
        return self.source.column(_OWN_ID.get(self.name, ""))

    @property
    def parent_id(self) -> str | None:
        return self.source.column(_PARENT_ID.get(self.name, ""))

    @cached_property
    def needs(self) -> dict[str, Need]:
        """The columns that a file cannot be ingested without, by role or else by key."""
        needs = {
            f"{role}.{position}" if position else role: Need(f"{self.key}.columns.{role}", column)
            for role in self.source.columns
            for position, column in enumerate(self.source.headers(role))
        }
        others = [Need(f"{self.key}.where.{column}", column) for column in self.source.where]
        if isinstance(self.source, Table):
            others.append(Need(f"{self.key}.key", self.source.key))
        return needs | {need.key: need for need in others}

    @cached_property
    def numeric(self) -> frozenset[str]:
        columns = self.source.headers(*NUMERIC_ROLES)
        if self.name == self.settings.main_name or not self.log:
            columns += [column for recipe in recipes_of(self.settings).values() for column in recipe.features.numeric]
        return frozenset(map(stored_name, columns))

    @property
    def single_valued(self) -> list[Need]:
        """The columns that a file cannot hold as lists."""
        numeric = (column for recipe in recipes_of(self.settings).values() for column in recipe.features.numeric)
        quantities = (Need("features.numeric", column) for column in numeric if stored_name(column) in self.numeric)
        return [*self.needs.values(), *quantities]

    @cached_property
    def consumed(self) -> frozenset[str]:
        """Columns that live on only as ids, times and outcomes, so that no later step can use them as fields."""
        consuming = (*ID_ROLES, *TIME_ROLES, *OUTCOME_ROLES)
        kept = self.source.stored_columns(*(role for role in self.source.columns if role not in consuming))
        return frozenset(self.source.stored_columns(*consuming)).difference(kept)

    @contextmanager
    def open(
        self, project: Project, file: SourceFile, *, sample: bool = False, damaged_ok: bool = False
    ) -> Iterator[Reader]:
        with (
            file.local(project) as path,
            project.lake.storage.scratch() as scratch,
            project.duckdb() as engine,
            open_file(
                engine,
                path,
                self.source,
                scratch,
                shown=str(file),
                partitions=self.partitions(file),
                sample=sample,
                damaged_ok=damaged_ok,
            ) as reader,
        ):
            yield reader

    def partitions(self, file: SourceFile) -> dict[str, str]:
        """The columns in a file's path. Only those that the settings name are kept, since most just spell the time."""
        found = partitions_in(fixed_folder(self.source.path.rstrip("/")) + file.name)
        return {name: value for name, value in found.items() if stored_name(name) in self._named}

    @cached_property
    def _named(self) -> set[str]:
        return set(
            map(
                stored_name,
                (
                    *texts_in(self.settings.model_dump(exclude_defaults=True)),
                    *self.source.where,
                    *self.settings.features.training_only,
                ),
            )
        )

    def params(self, file: SourceFile, content: str, restored: Sequence[str] = ()) -> FileParams:
        """All that decides how the file is read."""
        return FileParams(
            **self.source.model_dump(exclude={"path", "labels_final", "marker"}, exclude_defaults=True),
            file=file.name,
            content=content,
            path=fingerprint(self.source.path),
            numeric=sorted(self.numeric),
            completed_view=self.settings.attribution.completed_view_event,
            partitions=self.partitions(file),
            restored=list(restored),
        )


def feature_needs(settings: Settings) -> list[Need]:
    """The features of every recipe. Each may stand in the main log or in a table."""
    needs: dict[str, Need] = {}
    for name, recipe in recipes_of(settings).items():
        prefix = "" if name == DEFAULT_RECIPE else f"recipes.{name}."
        for column, side in recipe.features.listed.items():
            if column not in BUILT_IN_FIELDS:
                needs.setdefault(stored_name(column), Need(f"{prefix}features.{side}", column))
            elif "time" not in settings.main_log.columns:
                cause = f"{column} is computed from the time, so set logs.{settings.main_name}.columns.time"
                raise settings.error(f"{prefix}features.{side}", cause)
    return list(needs.values())


def join_needs(settings: Settings) -> list[Need]:
    """The columns by which tables are joined."""
    return [
        Need(f"tables.{name}.{'joins' if table.joins else 'key'}", table.joins or table.key)
        for name, table in settings.tables.named.items()
    ]


def texts_in(setting: object) -> Iterator[str]:
    if isinstance(setting, str):
        yield setting
    elif isinstance(setting, dict | list | tuple):
        for each in setting.values() if isinstance(setting, dict) else setting:
            yield from texts_in(each)


def recipes_of(settings: Settings) -> dict[str, Settings]:
    return {name: with_recipe(settings, name) for name in (DEFAULT_RECIPE, *settings.recipes)}
