"""The step that gathers one day of one stream from the parts that files hold of it, and drops repeated ids."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date
from functools import partial

from installcast.config import Settings
from installcast.ingest.column_checks import check_sources, missing_column
from installcast.ingest.layout import Layout, Need, feature_needs, join_needs
from installcast.ingest.stored_parts import Part, file_columns, is_job_part, parts_by_day, stored_columns
from installcast.lake import Output, Project, RememberingLake, Step
from installcast.lake.engine import DuckDB, literal_path
from installcast.schema.columns import sql_text
from installcast.schema.days import day_key, days_between, shift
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
    return sorted({*parts_by_day(project, source, name), *project.lake.days(f"events/{name}")}) if source else []


def event_steps(project: Project, name: str, days: Iterable[date] | None = None) -> list[Step]:
    """One step for each of `days` that the files read so far hold, or for all of those."""
    source = _source_of(project.settings, name)
    if source is None:
        return []
    layout = Layout(project.settings, source)
    planning = replace(project, lake=RememberingLake(project.lake))
    parts = parts_by_day(planning, source, name)
    needs = _needs_of(planning, source) if name == source else []
    memory = project.settings.attribution.max_delay_days if layout.log and layout.own_id else 0
    steps = []
    known = {*parts, *project.lake.days(f"events/{name}")}
    for day in sorted(known if days is None else known.intersection(days)):
        own = parts.get(day, [])
        earlier = [part for other in days_between(shift(day, -memory), shift(day, -1)) for part in parts.get(other, ())]
        faults = [fault for part in own for fault in _faults(part, needs)]
        steps.append(
            Step(
                f"events/{name}",
                day_key(day),
                partial(_build, project, layout, own, earlier, faults),
                inputs=[part.file for part in (*own, *earlier)],
                settings={"files": [part.file_name for part in own], "faults": faults, "memory_days": memory},
            )
        )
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
    facts = part.file.facts
    if "fault" in facts:
        return [facts["fault"]]
    columns = file_columns(part.file)
    lost = [need for need in needs if need.stored not in facts["columns"] and not columns.may_omit(need.column)]
    if lost and part.is_main:
        return [f"{part.file_name}: {missing_column(lost[0], columns)}"]
    return []


def _build(
    project: Project, layout: Layout, parts: list[Part], earlier: list[Part], faults: list[str], output: Output
) -> None:
    filled = [part for part in parts if part.count("rows")]
    # A file that was sent twice counts once, even where its rows have no ids.
    distinct = list({_identity(part): part for part in reversed(filled)}.values())[::-1]
    output.files["events"] = []
    output.files["quarantine"] = [key for part in parts if part.count("quarantined") for key in part.keys("quarantine")]
    if layout.own_id and distinct:
        with project.duckdb() as engine:
            dropped = _drop_repeats(project, engine, layout, distinct, earlier, output)
    else:
        dropped = []
        output.files["events"] = [key for part in distinct for key in part.keys(part.stream)]
    rows = sum(part.count("rows") for part in distinct) - sum(count for count, _ in dropped)
    valid, quarantined = (sum(part.count(fact) for part in parts) for fact in ("rows", "quarantined"))
    own = [part for part in parts if part.stream == layout.name]
    output.facts = {
        "rows": rows,
        "read": valid + quarantined,
        "duplicates": valid - rows,
        "quarantined": quarantined,
        "other_kinds": sum(part.count("other_kinds") for part in parts),
        "before_parent": sum(part.count("before_parent") for part in parts),
        "first_time": min(filter(None, (part.facts["first_time"] for part in distinct)), default=None),
        "columns": {column: header for part in own for column, header in part.file.facts["columns"].items()},
        "faults": faults,
        "first_bad_row": next(
            (f"{part.file_name}: {part.facts['first_bad_row']}" for part in parts if part.count("quarantined")), None
        ),
    }
    counts = [output.facts[fact] for fact in ("read", "duplicates", "quarantined", "faults")]
    if capped := {part.file_name: part.file_rows for part in own if layout.log and _is_capped(part)}:
        output.facts["capped"] = capped
        counts.append(capped)
    output.digest = fingerprint([[part.facts["digest"] for part in distinct], dropped, counts])


def _is_capped(part: Part) -> bool:
    """A job may write parts of a round size on purpose."""
    return part.file_rows in _ROW_CAPS and not is_job_part(part.file_name)


def _identity(part: Part) -> str:
    """Files with the same bytes hold other rows where their folders give them other columns."""
    return fingerprint([part.file.settings["content"], part.file.settings.get("partitions")])


def _drop_repeats(
    project: Project, engine: DuckDB, layout: Layout, parts: list[Part], earlier: list[Part], output: Output
) -> list[tuple[int, str]]:
    """Keep the first arrival of each id, or in a table the last row. Only parts that lose rows are written again.

    Returns, for each of those, how many rows it lost and a digest of which.
    """
    identity, order = ("row_key", "arrival_time, part, position") if layout.log else (layout.own_id, "-part, -position")
    earlier = [part for part in earlier if any(map(project.lake.storage.exists, part.keys(part.stream)))]
    engine.define("today", _numbered(project, parts, f"{identity} AS id{', arrival_time' if layout.log else ''}"))
    engine.define("earlier", _numbered(project, earlier, f"{identity} AS id") or "FROM today LIMIT 0")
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
    for number, part in enumerate(parts):
        if number not in rewritten:
            output.files["events"] += part.keys(part.stream)
            continue
        engine.write(
            f"SELECT * EXCLUDE (file_row_number) FROM {_scan(project, part)}"
            f" WHERE file_row_number NOT IN (SELECT position FROM repeats WHERE part = {number})",
            output.path("events", f"events-{number}.parquet"),
        )
    return [(found["total"], f"{found['part']}:{found['which']}") for found in lost]


def _numbered(project: Project, parts: Sequence[Part], columns: str) -> str:
    return " UNION ALL ".join(
        f"SELECT {columns}, {number} AS part, file_row_number AS position FROM {_scan(project, part)}"
        for number, part in enumerate(parts)
    )


def _scan(project: Project, part: Part) -> str:
    path = project.lake.storage.local(*part.keys(part.stream))
    return f"read_parquet({sql_text(literal_path(path))}, file_row_number = true, hive_partitioning = false)"
