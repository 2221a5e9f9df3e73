"""Giving rows the columns of joined tables and of feature snapshots, as those stood when the ad was served."""

from collections.abc import Iterable, Sequence
from datetime import date
from pathlib import Path

from installcast.lake import ADMITTED, EVENTS, CachingLake, Lake, Manifest, Project, Runtime
from installcast.lake.engine import Engine
from installcast.model import Lookup, table_lookup
from installcast.registry.ad_changes import ADDED_ADS
from installcast.schema.days import UNDATED, days_between
from installcast.schema.ids import canonical_id_sql

# Stored files never change, and many steps join the same few, so each one's keys are read once in a process.
_canonical_files: set[tuple[str, Path]] = set()


def source_columns(project: Project, source: str) -> dict[str, str]:
    """The headers of the source's newest admitted rows, by stored name."""
    manifest = project.lake.newest_holding(ADMITTED.path(source), "events")
    return ADMITTED.result(manifest).columns if manifest else {}


def column_holder(project: Project, stored: str) -> str | None:
    """The source that a column is read from: the main log before any table."""
    settings = project.settings
    sources = (settings.main_name, *settings.tables.named)
    return next((source for source in sources if stored in source_columns(project, source)), None)


def stored_lists(project: Project, source: str) -> set[str]:
    """The columns that were Parquet or JSON lists on any recent day, since a day of nulls does not show it."""
    kind = EVENTS.path(source)
    recent = (
        project.lake.manifest(kind, day) for day in project.lake.days(kind)[-project.settings.training.window_days :]
    )
    return {column for manifest in recent if manifest for column in EVENTS.result(manifest).lists}


def table_lookups(project: Project, columns: Iterable[str] | None = None) -> list[Lookup]:
    """The joined tables that bring any of `columns`; by default all, with all their columns."""
    settings, lookups = project.settings, []
    taken = set(source_columns(project, settings.main_name)) if settings.tables.named else set()
    for name in settings.tables.named:
        lookups.append(table_lookup(settings, name, source_columns(project, name).keys() - taken))
        taken |= set(lookups[-1].columns)
    return lookups_bringing(lookups, taken if columns is None else columns)


def lookups_bringing(lookups: Sequence[Lookup], columns: Iterable[str]) -> list[Lookup]:
    """The lookups cut down to `columns`, and to the keys that later ones need of earlier ones."""
    wanted, needed = set(columns), []
    for lookup in reversed(lookups):
        if chosen := tuple(column for column in lookup.columns if column in wanted):
            needed.append(lookup.model_copy(update={"columns": chosen}))
            wanted.add(lookup.on)
    return needed[::-1]


def lookup_inputs(lake: Lake, lookups: Iterable[Lookup], first: date, last: date) -> list[Manifest]:
    """Every manifest that rows served from `first` to `last` read."""
    distinct = {(lookup.kind, lookup.table, lookup.lag_days): lookup for lookup in lookups}.values()
    lake = CachingLake(lake)
    found = [lookup.manifest(lake, day) for lookup in distinct for day in days_between(first, last)]
    found += [_added_ads(lake, lookup, day) for lookup in distinct for day in days_between(first, last)]
    return list({manifest.name: manifest for manifest in found if manifest}.values())


def join_lookups(
    runtime: Runtime, engine: Engine, source_view: str, lookups: Sequence[Lookup], view: str, day: date | None = None
) -> None:
    """Define `view` as the source's rows with the looked-up columns, as of `day` or else of each row's serve day."""
    days = [day] if day else _serve_days(engine, source_view) if lookups else []
    columns = dict.fromkeys(engine.columns(source_view))
    selected = {column: f"events.{column}" for column in columns}
    joins, keys = [], {}
    for position, lookup in enumerate(lookups):
        alias = f"{view}_lookup_{position}"
        condition = _define_copies(runtime, engine, lookup, days, alias)
        if lookup.on in columns:  # many lookups join on the user, whose id is then read once
            on = f"events.lookup_{lookup.on}"
            keys[lookup.on] = f", {canonical_id_sql(lookup.on)} AS lookup_{lookup.on}"
        else:
            on = canonical_id_sql(selected[lookup.on]) if lookup.on in selected else "NULL"
        joins.append(f"LEFT JOIN {alias} ON {alias}.lookup_key = {on}{condition}")
        selected |= {column: f"{alias}.{column}" for column in lookup.columns if column not in columns}
    select = ", ".join(f"{expression} AS {column}" for column, expression in selected.items())
    events = f"(SELECT *{''.join(keys.values())} FROM {source_view}) AS events"
    engine.define(view, f"SELECT {select} FROM {events} {' '.join(joins)}")


def _added_ads(lake: Lake, lookup: Lookup, day: date) -> Manifest | None:
    """The ads that the ranker had been given by that day, and that the ads table lacked."""
    is_of_ads = lookup.kind in (ADMITTED.path("ads"), EVENTS.path("ads"))
    return lake.as_of(ADDED_ADS.path(), day) if is_of_ads else None


def _serve_days(engine: Engine, view: str) -> list[date]:
    return sorted(row["day"] for row in engine.rows(f"SELECT DISTINCT CAST(serve_time AS DATE) AS day FROM {view}"))


def _define_copies(runtime: Runtime, engine: Engine, lookup: Lookup, days: Sequence[date], alias: str) -> str:
    """Define `alias` as the copies of a table that `days` read. Returns the condition that picks a row's copy."""
    # Rows with no time are being served now.
    lake = runtime.lake
    read_on = {
        day: (copy, _added_ads(lake, lookup, day))
        for day in days
        if (copy := lookup.manifest(lake, date.max if day == UNDATED else day))
    }
    name_of = {day: (copy.key, added and added.key) for day, (copy, added) in read_on.items()}
    copies = {name_of[day]: manifests for day, manifests in read_on.items()}
    required, key = dict.fromkeys((lookup.key, *lookup.columns), "VARCHAR"), lookup.key
    selects, canonical = [], True
    for number, (stored, added) in enumerate(copies.values() or [(None, None)]):
        view, select = f"{alias}_{number}", f"SELECT {number} AS copy_number, {key} AS lookup_key"
        paths = engine.paths(lake, filter(None, [stored]), lookup.table)
        engine.view(view, paths, required)
        canonical = canonical and _has_canonical_keys(engine, view, key, paths)
        selects.append(f"{select}, {', '.join(lookup.columns)} FROM {view}")
        if added:
            paths = engine.paths(lake, [added], "events")
            engine.view(f"{view}_added", paths, required)
            canonical = canonical and _has_canonical_keys(engine, f"{view}_added", key, paths)
            listed = f"SELECT {canonical_id_sql(key)} FROM {view}"
            selects.append(f"{select}, {', '.join(lookup.columns)} FROM {view}_added WHERE {key} NOT IN ({listed})")
    spelt = " UNION ALL ".join(selects)
    engine.define(alias, spelt if canonical else _with_canonical_keys(spelt, lookup.columns))
    if not copies or (len(copies) == 1 and len(read_on) == len(days)):
        return ""
    cases = " ".join(f"WHEN DATE '{day}' THEN {list(copies).index(name)}" for day, name in name_of.items())
    return f" AND {alias}.copy_number = CASE CAST(events.serve_time AS DATE) {cases} END"


def _has_canonical_keys(engine: Engine, view: str, key: str, paths: Sequence[Path]) -> bool:
    """If so, a large table is spared the sort."""
    files = {(key, path) for path in paths}
    if not files <= _canonical_files:
        if engine.rows(f"SELECT 1 AS found FROM {view} WHERE {key} <> {canonical_id_sql(key)} LIMIT 1"):
            return False
        _canonical_files.update(files)
    return True


def _with_canonical_keys(copies: str, columns: Sequence[str]) -> str:
    """Of keys that are one id, the one already in canonical spelling counts, or else the first."""
    key = canonical_id_sql("spelt.lookup_key")
    return f"""
        SELECT copy_number, canonical_key AS lookup_key, {", ".join(columns)} FROM (
            SELECT *, {key} AS canonical_key, ROW_NUMBER() OVER (
                PARTITION BY copy_number, {key} ORDER BY spelt.lookup_key <> {key}, spelt.lookup_key) AS place
            FROM ({copies}) AS spelt) AS ranked
        WHERE place = 1"""
