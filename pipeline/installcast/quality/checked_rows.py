"""A source's rows on one day, as the checks and exclusions read them: before admission, and by the user's names."""

from collections.abc import Collection, Mapping, Sequence
from datetime import date

from installcast.lake import EVENTS, Lake, Manifest, Project
from installcast.lake.engine import Engine
from installcast.model import Lookup, table_lookup
from installcast.quality.measurements import SAMPLE_ROWS
from installcast.quality.results import SampleRow
from installcast.schema.columns import EVENT_COLUMNS


def joined_tables(project: Project, name: str, day: date) -> list[Lookup]:
    """What each table's copy adds to the main log's rows of `day`."""
    settings, lake, lookups = project.settings, project.lake, []
    if name != settings.main_name or not settings.tables.named:
        return []
    events = lake.manifest(EVENTS.path(name), day)
    taken = set(EVENTS.result(events).columns if events else ())
    for table in settings.tables.named:
        copy = table_lookup(settings, table, kind=EVENTS).manifest(lake, day)
        if copy and (added := EVENTS.result(copy).columns.keys() - taken):
            lookups.append(table_lookup(settings, table, added, EVENTS))
            taken |= added
    return lookups


def table_headers(lake: Lake, tables: Sequence[Lookup], day: date) -> dict[str, str]:
    copies = filter(None, (table.manifest(lake, day) for table in tables))
    return {column: header for copy in copies for column, header in EVENTS.result(copy).columns.items()}


def define_rows(lake: Lake, engine: Engine, view: str, events: Manifest | None, columns: Collection[str]) -> None:
    paths = lake.paths([events] if events else [], "events")
    engine.view(view, paths, dict.fromkeys(columns, "VARCHAR") | EVENT_COLUMNS)


def sample_rows(engine: Engine, view: str, headers: Mapping[str, str], condition: str = "TRUE") -> list[SampleRow]:
    """A few rows that meet the condition, the same on every run."""
    select = ", ".join(f"left(CAST({column} AS VARCHAR), 200) AS {column}" for column in headers)
    first = f"SELECT {', '.join(headers)} FROM {view} WHERE {condition} ORDER BY ALL LIMIT {SAMPLE_ROWS}"
    found = engine.rows(f"SELECT {select} FROM ({first}) AS first ORDER BY first.{', first.'.join(headers)}")
    return [{headers[column]: value for column, value in row.items()} for row in found]
