"""What a synthesized feature is: SQL for one day's aggregate, and SQL that combines a window of those."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from installcast.attribution.lookups import source_columns
from installcast.config import Settings
from installcast.features.artifact import AGGREGATES, SNAPSHOTS, Snapshot
from installcast.lake import Manifest, Output, Project, Runtime, Step
from installcast.lake.engine import Engine
from installcast.model import Field, Lookup
from installcast.schema.columns import BUILT_IN_FIELDS, stored_name
from installcast.schema.errors import suggest
from installcast.schema.hashing import fingerprint, safe_name
from installcast.schema.roles import Side

# The key column of every table that rows look up.
KEY = "entity"


@dataclass(frozen=True)
class Synthesis:
    """What features add to a model. Crosses are pairs of field names."""

    fields: tuple[Field, ...] = ()
    lookups: tuple[Lookup, ...] = ()
    crosses: tuple[tuple[str, str], ...] = ()

    def __add__(self, other: "Synthesis") -> "Synthesis":
        """Both, with what they share kept once."""
        return Synthesis(
            tuple(dict.fromkeys(self.fields + other.fields)),
            tuple(dict.fromkeys(self.lookups + other.lookups)),
            tuple(dict.fromkeys(self.crosses + other.crosses)),
        )


@dataclass(frozen=True)
class Key:
    """The column by which a row finds its values, and the side on which those values then stand."""

    column: str
    side: Side


USER = Key("user_id", "user")


@dataclass(frozen=True)
class Window:
    """The aggregates that a snapshot combines; `day` is the last that they may cover."""

    day: date
    aggregates: Sequence[Manifest]

    def days_with(self, stream: str) -> int:
        """The divisor of daily rates: days on which `stream` had events, so a blocked day lowers no one's rate."""
        return max(1, sum(stream in AGGREGATES.result(aggregate).streams for aggregate in self.aggregates))


class Feature(ABC):
    """A feature takes what it needs of the settings when it is made, and `definition` and `reads` must name all of
    that on which its values depend."""

    def __init__(self, project: Project, name: str) -> None:
        self.runtime: Runtime = project
        self.name = name
        self.window_days = project.settings.synthesized.window_days
        self._lag_days = project.settings.synthesized.lag_days

    @property
    @abstractmethod
    def definition(self) -> Mapping[str, Any]:
        """The settings on which its values depend, as JSON."""

    @property
    @abstractmethod
    def reads(self) -> Mapping[str, Sequence[str]]:
        """The streams that it aggregates, each with the stored columns that it needs of the log or its tables."""

    @abstractmethod
    def aggregate(self, engine: Engine, day: date, output: Output) -> None:
        """Write the day's tables. Each stream in `reads` is a view of that day's arrivals."""

    @abstractmethod
    def snapshot(self, engine: Engine, window: Window, output: Output) -> Snapshot:
        """Write the tables that rows look up. The view `daily_<table>` holds the window's aggregates."""

    @abstractmethod
    def synthesis(self) -> Synthesis: ...

    def preparation(self) -> list[Step]:
        """Steps that must be built before any aggregate."""
        return []

    def aggregate_inputs(self, day: date) -> list[Manifest]:
        """What `aggregate` reads beside its streams."""
        return []

    def snapshot_inputs(self, day: date) -> list[Manifest]:
        """What `snapshot` reads beside the aggregates."""
        return []

    @property
    def scope(self) -> tuple[str, str]:
        """Recipes share a lake, so those that define a feature differently must store it apart."""
        return self.name, fingerprint([self.definition, self.window_days])[:8]

    def looked_up(self, table: str, key: Key, names: Sequence[str], numeric: Sequence[str] = ()) -> Synthesis:
        """The fields of one snapshot table, of which those in `numeric` are binned and the others are text."""
        fields = tuple(
            Field(name=name, column=column_of(name), side=key.side, numeric=name in numeric) for name in names
        )
        lookup = Lookup(
            kind=SNAPSHOTS.path(*self.scope),
            table=table,
            key=KEY,
            on=key.column,
            columns=tuple(field.column for field in fields),
            lag_days=self._lag_days,
        )
        return Synthesis(fields, (lookup,))


def column_of(field_name: str) -> str:
    """The stored name of a synthesized field."""
    return f"s_{safe_name(field_name)}"


def ad_streams(settings: Settings) -> list[str]:
    return [stream for stream in ("impressions", "clicks", "conversions") if settings.log_of(stream)]


def listed_field(settings: Settings, name: str) -> str | None:
    """The spelling under which `features` lists a column, if it does."""
    return next((listed for listed in settings.features.sides if stored_name(listed) == stored_name(name)), None)


def resolve_key(settings: Settings, name: str, setting: str) -> Key:
    """The key that `setting` names: `user`, or a field that is a column."""
    if name == "user":
        if "user" not in settings.main_log.columns:
            raise settings.error(setting, f"`user` needs logs.{settings.main_name}.columns.user; name that column")
        return USER
    listed = listed_field(settings, name)
    if listed is None or listed in BUILT_IN_FIELDS:
        valid = ["user", *(field for field in settings.features.sides if field not in BUILT_IN_FIELDS)]
        raise settings.error(setting, f"{name!r} is not a column listed under `features`; {suggest(name, valid)}")
    return Key(stored_name(listed), settings.features.sides[listed])


def table_column(project: Project, table: str, name: str, setting: str) -> str:
    """The stored name of a column that `setting` expects in a joined table."""
    if table not in project.settings.tables.named:
        raise project.settings.error(setting, f"{name!r} is read from the {table} table; give tables.{table}")
    headers = source_columns(project, table)
    if headers and stored_name(name) not in headers:
        cause = f"the {table} table has no column {name!r}; {suggest(name, headers.values())}"
        raise project.settings.error(setting, cause)
    return stored_name(name)
