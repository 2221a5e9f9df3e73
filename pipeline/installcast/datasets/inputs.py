"""From the settings to a model's fields, and from events to rows that have those fields."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from installcast.attribution import column_holder, join_lookups, stored_lists, table_lookups
from installcast.config import Settings
from installcast.config.section import SettingError
from installcast.datasets.labels import lag_column
from installcast.features import synthesis
from installcast.lake import CachingLake, Project, Runtime
from installcast.lake.engine import Engine
from installcast.model import Field, Lookup
from installcast.schema.columns import BUILT_IN_FIELDS, stored_name
from installcast.schema.errors import suggest
from installcast.schema.score_log import SERVED

# Kept beside the fields of examples, for gates and for measuring the ranker.
_CARRIED_ROLES = ("vertical", "ad", "bid", "pricing_type", "target_cpi", "production_pctr", "production_pcvr")


@dataclass(frozen=True)
class ModelInputs:
    fields: tuple[Field, ...]
    lookups: tuple[Lookup, ...]
    crosses: tuple[tuple[str, ...], ...] = ()  # hand-crafted, and those that synthesized features bring
    noisy: frozenset[str] = frozenset()
    # Only the joint method has the rest.
    banned: tuple[tuple[str, ...], ...] = ()
    user: Field | None = None  # whose history is used: one of `fields`, or else one that reads the user's id
    user_columns: int = 1  # from how many columns that field takes its value
    lag_days: int | None = None  # how old the history is that a request can know; None in an undated log

    @property
    def crossable(self) -> tuple[Field, ...]:
        """A field for training alone has its own weights and no other term."""
        return tuple(field for field in self.fields if field.served_at is None)

    @property
    def has_lists(self) -> bool:
        return any(field.is_list for field in self.fields)


def model_inputs(project: Project) -> ModelInputs:
    project = replace(project, lake=CachingLake(project.lake))
    settings, synthesized = project.settings, synthesis(project)
    fields = (*configured_fields(settings, partial(_column_of, project), _native_lists(project)), *synthesized.fields)
    needed = {*(field.column for field in fields), *(lookup.on for lookup in synthesized.lookups)}
    tables = table_lookups(project, needed | set(carried_columns(settings)))
    return inputs_with(settings, fields, tables, synthesized.lookups, synthesized.crosses)


def inputs_with(
    settings: Settings,
    fields: Sequence[Field],
    tables: Sequence[Lookup] = (),
    snapshots: Sequence[Lookup] = (),
    crosses: Sequence[tuple[str, ...]] = (),
) -> ModelInputs:
    """What the settings make of these fields. The `crosses` are those that synthesized features bring."""
    names = [field.name for field in fields]
    _require_fields(settings, "features.noisy", settings.features.noisy, names)
    _require_fields(settings, "features.crosses", [name for pair in settings.features.crosses for name in pair], names)
    _refuse_misused_lists(settings, fields, snapshots)
    inputs = ModelInputs(
        fields=tuple(fields),
        lookups=(*tables, *snapshots),
        crosses=(*settings.features.crosses, *crosses),
        noisy=frozenset(settings.features.noisy),
    )
    return _for_joint_method(inputs, settings) if settings.training.method == "joint" else inputs


def _for_joint_method(inputs: ModelInputs, settings: Settings) -> ModelInputs:
    inputs = replace(inputs, banned=tuple(sorted({tuple(sorted(names)) for names in settings.crosses.banned})))
    if not settings.training.history:
        return inputs
    inputs = replace(inputs, lag_days=settings.synthesized.lag_days if settings.main_log.dated else None)
    headers = settings.main_log.headers("user")
    listed = [field for field in inputs.fields if field.column in map(stored_name, headers) and not field.is_learnt]
    if listed or not headers:
        return replace(inputs, user=next(iter(listed), None))
    if any(field.name == headers[0] for field in inputs.fields):
        return inputs
    return replace(inputs, user=Field(name=headers[0], column="user_id", side="user"), user_columns=len(headers))


def carried_columns(settings: Settings) -> list[str]:
    columns = list(filter(None, [*map(settings.role_column, _CARRIED_ROLES), lag_column(settings)]))
    if settings.logs.conversion_counts:  # their correction reads these
        columns += ["user_id", str(settings.role_column("campaign"))]
    return columns + ([SERVED[name] for name in ("model_version", "pctr", "pcvr")] if settings.joins_score_log else [])


def define_model_rows(runtime: Runtime, engine: Engine, events: str, lookups: Sequence[Lookup], view: str) -> None:
    """Define `view` as the events with the built-in fields and all that the lookups bring."""
    built_in = ", ".join(f"CAST({sql} AS VARCHAR) AS {name}" for name, (sql, _) in BUILT_IN_FIELDS.items())
    engine.define(f"{view}_timed", f"SELECT *, {built_in} FROM {events}")
    join_lookups(runtime, engine, f"{view}_timed", lookups, view)


def configured_fields(
    settings: Settings, column_of: Callable[[str], str], native_lists: Collection[str]
) -> list[Field]:
    features, fields = settings.features, []
    for name, side in features.sides.items():
        column = column_of(name)
        field = Field(name=name, column=column, side=side, numeric=name in features.numeric)
        if name in features.lists or column in native_lists:
            as_list = {"max_values": features.max_list_values, "separator": features.lists.get(name)}
            field = field.model_copy(update=as_list)
        fields.append(field)
        if name in features.clustered:
            fields.append(Field(name=f"{name}_cluster", column=column, side=side, clusters=features.clustered[name]))
    for name, value in features.training_only.items():
        fields.append(Field(name=name, column=column_of(name), side="other", served_at=value))
    vertical = settings.role_column("vertical")
    if vertical and not any(field.column == vertical or field.name == "vertical" for field in fields):
        fields.append(Field(name="vertical", column=vertical, side="supply"))
    return fields


def _column_of(project: Project, name: str) -> str:
    built_in = name in BUILT_IN_FIELDS and column_holder(project, stored_name(name)) is None
    return name if built_in else stored_name(name)


def _native_lists(project: Project) -> set[str]:
    sources = (project.settings.main_name, *project.settings.tables.named)
    return {
        column for name in sources for column in stored_lists(project, name) if column_holder(project, column) == name
    }


def _refuse_misused_lists(settings: Settings, fields: Sequence[Field], synthesized: Sequence[Lookup]) -> None:
    lists = {field.column: field.name for field in fields if field.is_list}
    try:
        settings.features.check_lists(lists.values())
    except SettingError as error:
        raise settings.error(f"features.{error.key}", str(error)) from None
    keys = {lookup.on: "synthesized" for lookup in synthesized}
    keys |= {stored_name(by): "synthesized.click_feedback.by" for by in settings.synthesized.click_feedback.by}
    keys |= {stored_name(table.joins or table.key): f"tables.{name}" for name, table in settings.tables.named.items()}
    keys |= {column: f"the role {role}" for role in ("user", *_CARRIED_ROLES) if (column := settings.role_column(role))}
    for column in sorted(lists.keys() & keys.keys()):
        raise settings.error(keys[column], f"{lists[column]!r} is a list, but this needs one value a row")


def _require_fields(settings: Settings, key: str, given: Iterable[str], names: Sequence[str]) -> None:
    for name in given:
        if name not in names:
            raise settings.error(key, f"{name!r} is not a field; {suggest(name, names)}")
