"""A source's rows on one day, as the checks and exclusions read them: before admission, and by the user's names."""

from collections.abc import Collection, Mapping
from datetime import date

from installcast.attribution import join_lookups
from installcast.config import Settings
from installcast.lake import Manifest, Project
from installcast.lake.engine import Engine
from installcast.model import table_lookup
from installcast.quality.results import SampleRow
from installcast.quality.suite import SAMPLE_ROWS
from installcast.schema.columns import EVENT_COLUMNS, stored_name
from installcast.schema.roles import ID_ROLES, NUMERIC_ROLES, OUTCOME_ROLES, SIDES, TIME_ROLES

# These come and go with experiments and with the system in production.
_PASSING_ROLES = ("bucket", "production_pctr", "production_pcvr")
_TIME_COLUMNS = {role: "event_time" if role == "time" else role for role in TIME_ROLES}
_ID_COLUMNS = {
    "impressions": {"impression_id": "event_id"},
    "clicks": {"click_id": "event_id", "impression_id": "parent_id"},
    "conversions": {"conversion_id": "event_id", "click_id": "parent_id"},
}


def used_columns(settings: Settings, name: str) -> set[str]:
    """The stored names that the settings make use of, should this source hold them."""
    unused = (*ID_ROLES, *TIME_ROLES, *OUTCOME_ROLES, *_PASSING_ROLES)
    source = settings.sources[name]
    columns = source.headers(*(role for role in source.columns if role not in unused))
    if name == settings.main_name or name in settings.tables.named:
        columns += settings.features.sides
        columns += [
            each for recipe in settings.recipes.values() for side in SIDES for each in recipe.features.get(side) or ()
        ]
        columns += [table.joins or table.key for table in settings.tables.named.values()]
    return set(map(stored_name, columns))


def numeric_columns(settings: Settings, name: str) -> set[str]:
    return set(map(stored_name, (*settings.features.numeric, *settings.sources[name].headers(*NUMERIC_ROLES))))


def spellings(settings: Settings, name: str, events: Manifest | None) -> dict[str, str]:
    """The user's header for each column of the rows. Ids and times are kept in canonical columns."""
    canonical = _TIME_COLUMNS | _ID_COLUMNS.get(name, {})
    by_role = {column: header for role, column in canonical.items() for header in settings.sources[name].headers(role)}
    return by_role | stored_headers(settings, name, events)


def stored_headers(settings: Settings, name: str, events: Manifest | None) -> dict[str, str]:
    dropped = settings.sources[name].stored_columns(*ID_ROLES, *TIME_ROLES, *OUTCOME_ROLES)
    headers: dict[str, str] = events.facts["columns"] if events else {}
    return {column: header for column, header in sorted(headers.items()) if column not in dropped}


def joined_tables(project: Project, name: str, day: date) -> dict[str, Manifest]:
    """The copy of each table that the main log's rows of `day` join to."""
    settings = project.settings
    tables = settings.tables.named if name == settings.main_name else ()
    copies = {table: table_lookup(settings, table, stage="events").manifest(project.lake, day) for table in tables}
    return {table: copy for table, copy in copies.items() if copy}


def define_rows(project: Project, engine: Engine, view: str, events: Manifest | None, columns: Collection[str]) -> None:
    paths = project.lake.paths([events] if events else [], "events")
    engine.view(view, paths, dict.fromkeys(columns, "VARCHAR") | EVENT_COLUMNS)


def join_tables(project: Project, engine: Engine, view: str, tables: Mapping[str, Manifest], day: date) -> str:
    """Name a view of the day's rows with the columns that the tables add."""
    taken, lookups = set(engine.columns(view)), []
    for name, copy in tables.items():
        if added := copy.facts["columns"].keys() - taken:
            lookups.append(table_lookup(project.settings, name, added, stage="events"))
            taken |= added
    join_lookups(project, engine, view, lookups, f"{view}_joined", day)
    return f"{view}_joined"


def sample_rows(engine: Engine, view: str, headers: Mapping[str, str], condition: str = "TRUE") -> list[SampleRow]:
    """A few rows that meet the condition, the same on every run."""
    select = ", ".join(f"left(CAST({column} AS VARCHAR), 200) AS {column}" for column in headers)
    first = f"SELECT {', '.join(headers)} FROM {view} WHERE {condition} ORDER BY ALL LIMIT {SAMPLE_ROWS}"
    found = engine.rows(f"SELECT {select} FROM ({first}) AS first ORDER BY first.{', first.'.join(headers)}")
    return [{headers[column]: value for column, value in row.items()} for row in found]
