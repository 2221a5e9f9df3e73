"""The step that gathers one day of one stream from the parts that files hold of it, and drops repeated ids."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date, datetime
from functools import partial

from installcast.config import Settings
from installcast.ingest.column_checks import check_sources, missing_column
from installcast.ingest.layout import Layout, Need, feature_needs, join_needs
from installcast.ingest.stored_parts import Part, is_job_part, parts_by_day, stored_columns
from installcast.lake import EVENTS, CachingLake, Lake, Output, Project, Runtime, Step
from installcast.lake.engine import DuckDB, literal_path
from installcast.lake.events import Events, EventsParams
from installcast.schema.columns import sql_text, stored_name
from installcast.schema.days import days_between, shift
from installcast.schema.hashing import fingerprint

# AppsFlyer ends a pulled report at one of these, without notice.
_ROW_CAPS = (200_000, 1_000_000)


def event_names(settings: Settings, source: str | None = None) -> list[str]:
    """The streams that a source yields, or all sources: its own, and the clicks and conversions in its rows."""
    names = dict.fromkeys(("impressions", "clicks", "conversions", *settings.sources))
    return [name for name in names if (holder := _source_of(settings, name)) and source in (None, holder)]


def event_days(project: Project, name: str) -> list[date]:
    """The days that files hold, and those stored earlier, which a corrected file may have left empty."""
    source = _source_of(project.settings, name)
    return sorted({*parts_by_day(project, source, name), *project.lake.days(EVENTS.path(name))}) if source else []


def event_steps(project: Project, name: str, days: Iterable[date] | None = None) -> list[Step]:
    """One step for each of `days` that the files read so far hold, or for all of those."""
    source = _source_of(project.settings, name)
    if source is None:
        return []
    layout = Layout(project.settings, source)
    planning = replace(project, lake=CachingLake(project.lake))
    parts = parts_by_day(planning, source, name)
    needs = _needs_of(planning, source) if name == source else []
    memory = project.settings.attribution.max_delay_days if layout.log and layout.own_id else 0
    steps = []
    known = {*parts, *project.lake.days(EVENTS.path(name))}
    for day in sorted(known if days is None else known.intersection(days)):
        own = parts.get(day, [])
        earlier = [part for other in days_between(shift(day, -memory), shift(day, -1)) for part in parts.get(other, ())]
        faults = [fault for part in own for fault in (*_faults(part, needs), *_losses(project, source, part))]
        params = EventsParams(files=[part.file_name for part in own], faults=faults, memory_days=memory)
        inputs = [part.file.manifest for part in (*own, *earlier)]
        steps.append(EVENTS.step(project, [name], day, params, inputs, partial(_build, layout, own, earlier)))
    return steps


def _source_of(settings: Settings, name: str) -> str | None:
    return name if name in settings.sources else settings.log_of(name)


def _needs_of(project: Project, source: str) -> list[Need]:
    """The features and join columns that the source provides. They are checked here, so files need no second read."""
    settings = project.settings
    if source != settings.main_name and source not in settings.tables.named:
        return []
    held = {name: stored_columns(project, name) for name in (settings.main_name, *settings.tables.named)}
    features, joins = feature_needs(settings), join_needs(settings)
    if held[source] and any(all(need.stored not in columns for columns in held.values()) for need in features):
        check_sources(project)
    needs = [*features, *joins] if source == settings.main_name else features
    return [need for need in needs if next((name for name in held if need.stored in held[name]), None) == source]


def _faults(part: Part, needs: Sequence[Need]) -> list[str]:
    read, columns = part.file.result, part.file.columns
    if read.fault:
        return [read.fault]
    lost = [need for need in needs if need.stored not in read.columns and not columns.may_omit(need.column)]
    if not (lost and part.is_main):
        return []
    if lost[0].stored in read.left_out:
        cause = f"{lost[0].column!r} was unused when this wide file was read, and was not stored"
        return [f"{part.file_name}: {cause}; {_how_to_read_again(part)}"]
    return [f"{part.file_name}: {missing_column(lost[0], columns)}"]


def _losses(project: Project, source: str, part: Part) -> list[str]:
    """A fault where the stored rows are gone, or the outcomes that stood in them, which would leave all negative."""
    keys = list(part.keys(part.stream))
    for stream in part.file.result.parts.keys() - {source} if part.stream == source else ():
        last = shift(part.day, math.ceil(project.settings.attribution.window_days(stream)))
        keys += [key for day in days_between(part.day, last) for key in replace(part, day=day).keys(stream)]
    if all(map(project.lake.storage.exists, keys)):
        return []
    return [f"{part.file_name}: its stored copy is lost or was damaged; {_how_to_read_again(part)}"]


def _how_to_read_again(part: Part) -> str:
    if part.present:
        return "`installcast run` reads the file again"
    return "the file itself is gone too, so put it back and run again"


def _is_stored(lake: Lake, part: Part, table: str) -> bool:
    return all(map(lake.storage.exists, part.keys(table)))


def _build(
    layout: Layout, parts: list[Part], earlier: list[Part], runtime: Runtime, params: EventsParams, output: Output
) -> Events:
    filled = [part for part in parts if part.summary.rows and _is_stored(runtime.lake, part, part.stream)]
    spoilt = [part for part in parts if part.summary.quarantined and _is_stored(runtime.lake, part, "quarantine")]
    # A file that was sent twice counts once, even where its rows have no ids.
    distinct = list({_identity(part): part for part in reversed(filled)}.values())[::-1]
    output.files["events"] = []
    output.files["quarantine"] = [key for part in spoilt for key in part.keys("quarantine")]
    if layout.own_id and distinct:
        with runtime.duckdb() as engine:
            dropped = _drop_repeats(runtime.lake, engine, layout, distinct, earlier, output)
    else:
        dropped = []
        output.files["events"] = [key for part in distinct for key in part.keys(part.stream)]
    rows = sum(part.summary.rows for part in distinct) - sum(count for count, _ in dropped)
    valid, quarantined = sum(part.summary.rows for part in filled), sum(part.summary.quarantined for part in spoilt)
    first_time = min(filter(None, (part.summary.first_time for part in distinct)), default=None)
    own = [part for part in parts if part.stream == layout.name]
    capped = {part.file_name: part.file_rows for part in own if layout.log and _is_capped(part)}
    counts = [valid + quarantined, valid - rows, quarantined, params.faults, *filter(None, [capped])]
    output.digest = fingerprint([[part.summary.digest for part in distinct], dropped, counts])
    return Events(
        rows=rows,
        read=valid + quarantined,
        duplicates=valid - rows,
        quarantined=quarantined,
        other_kinds=sum(part.summary.other_kinds for part in parts),
        before_parent=sum(part.summary.before_parent for part in parts),
        first_time=datetime.fromisoformat(first_time) if first_time else None,
        columns={column: header for part in own for column, header in part.file.result.columns.items()},
        lists=sorted({stored_name(name) for part in own for name in part.file.result.lists}),
        faults=params.faults,
        capped=capped,
        first_bad_row=next((f"{part.file_name}: {part.summary.first_bad_row}" for part in spoilt), None),
    )


def _is_capped(part: Part) -> bool:
    """A job may write parts of a round size on purpose."""
    return part.file_rows in _ROW_CAPS and not is_job_part(part.file_name)


def _identity(part: Part) -> str:
    """Files with the same bytes hold other rows where their folders give them other columns."""
    return fingerprint([part.file.params.content, part.file.params.partitions])


def _drop_repeats(
    lake: Lake, engine: DuckDB, layout: Layout, parts: list[Part], earlier: list[Part], output: Output
) -> list[tuple[int, str]]:
    """Keep the first arrival of each id, or in a table the last row. Only files that lose rows are written again.

    Returns, for each of those, how many rows it lost and a digest of which.
    """
    identity, order = ("row_key", "arrival_time, part, position") if layout.log else (layout.own_id, "-part, -position")
    keys, before = ([key for part in some for key in part.keys(part.stream)] for some in (parts, earlier))
    before = list(filter(lake.storage.exists, before))
    engine.define("today", _numbered(lake, keys, f"{identity} AS id{', arrival_time' if layout.log else ''}"))
    engine.define("earlier", _numbered(lake, before, f"{identity} AS id") or "FROM today LIMIT 0")
    engine.connection.execute(
        "CREATE TEMP TABLE resent AS SELECT id FROM earlier SEMI JOIN today USING (id);"
        "CREATE TEMP TABLE suspects AS SELECT id FROM today GROUP BY id HAVING count(*) > 1 UNION FROM resent;"
        "CREATE TEMP TABLE repeats AS SELECT part, position FROM today SEMI JOIN suspects USING (id)"
        f" QUALIFY row_number() OVER (PARTITION BY id ORDER BY {order}) > 1 OR id IN (FROM resent);"
        "SET preserve_insertion_order = true"
    )
    lost = engine.rows(
        "SELECT part, count(*) AS total, md5(list(position ORDER BY position)::VARCHAR) AS which"
        " FROM repeats GROUP BY part ORDER BY part"
    )
    rewritten = {found["part"] for found in lost}
    for number, key in enumerate(keys):
        if number not in rewritten:
            output.files["events"].append(key)
            continue
        engine.write(
            f"SELECT * EXCLUDE (file_row_number) FROM {_scan(lake, key)}"
            f" WHERE file_row_number NOT IN (SELECT position FROM repeats WHERE part = {number})",
            output.path("events", f"events-{number}.parquet"),
        )
    return [(found["total"], f"{found['part']}:{found['which']}") for found in lost]


def _numbered(lake: Lake, keys: Sequence[str], columns: str) -> str:
    return " UNION ALL ".join(
        f"SELECT {columns}, {number} AS part, file_row_number AS position FROM {_scan(lake, key)}"
        for number, key in enumerate(keys)
    )


def _scan(lake: Lake, key: str) -> str:
    path = lake.storage.table(key)
    return f"read_parquet({sql_text(literal_path(path))}, file_row_number = true, hive_partitioning = false)"
