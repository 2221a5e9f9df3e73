"""The checks that need only one source's rows on one day."""

from collections.abc import Collection, Iterator, Mapping
from datetime import date
from functools import partial

from installcast.attribution.matching import CLOCK_SKEW_SECONDS
from installcast.config import Settings
from installcast.config.quality import Quality
from installcast.lake import Manifest, Output, Project, Step
from installcast.lake.engine import DuckDB
from installcast.quality.expectations import EXPECTATION_ROWS, expectations_of, judge_expectations
from installcast.quality.noise import count_ceiling
from installcast.quality.profiling import count_segments, draw_sample, profile_columns
from installcast.quality.results import Profile, SampleRow, store_report
from installcast.quality.rows import (
    define_rows,
    join_tables,
    joined_tables,
    numeric_columns,
    sample_rows,
    spellings,
    stored_headers,
    used_columns,
)
from installcast.quality.suite import Measurement, judge
from installcast.schema.columns import stored_name
from installcast.schema.days import day_key

_CHECKS = ("file_faults", "bad_rows", "quarantine", "duplicates", "time_order", "placeholder_ids", "never_filled")
_SEGMENT_ROLES = ("vertical", "advertiser")
# In a smaller log, one real user can hold a large share of the rows.
_LARGE_LOG_ROWS = 1000
_OUT_OF_ORDER = f"""(
    arrival_time < event_time - INTERVAL {CLOCK_SKEW_SECONDS} SECOND
    OR greatest(serve_time, touch_time) > event_time + INTERVAL {CLOCK_SKEW_SECONDS} SECOND)"""


def check_step(project: Project, name: str, day: date) -> Step:
    """Profile and check one day of a log or table. Outcomes that stand in their parent's row are checked with it."""
    settings, kind = project.settings, f"quality/{name}"
    if name not in settings.sources:
        return Step(kind, day_key(day), partial(store_report, name=name, results=[]))
    events = project.lake.manifest(f"events/{name}", day)
    segments = _segment_columns(settings, name)
    in_tables = not set(segments.values()) <= stored_headers(settings, name, events).keys()
    tables = _up_to_last_holder(joined_tables(project, name, day), segments.values()) if in_tables else {}
    capped = bool(events and "capped" in events.facts)
    return Step(
        kind=kind,
        key=day_key(day),
        build=partial(_build, project, name, events, tables),
        inputs=[*filter(None, [events]), *tables.values()],
        settings={
            "rules": {check: settings.quality.rule(check) for check in (*_CHECKS, *["row_cap"] * capped)},
            "expectations": [each.model_dump() for each in expectations_of(settings, name).values()],
            "used": sorted(used_columns(settings, name)),
            "numeric": sorted(numeric_columns(settings, name)),
            "segments": segments,
        },
    )


def _segment_columns(settings: Settings, name: str) -> dict[str, str]:
    roles = _SEGMENT_ROLES if name == settings.main_name else ()
    return {role: column for role in roles if (column := settings.role_column(role))}


def _up_to_last_holder(tables: dict[str, Manifest], columns: Collection[str]) -> dict[str, Manifest]:
    """Leave out the later tables that add none of the columns, such as a large one of users."""
    while tables and not any(column in [*tables.values()][-1].facts["columns"] for column in columns):
        tables.popitem()
    return tables


def _build(
    project: Project, name: str, events: Manifest | None, tables: Mapping[str, Manifest], output: Output
) -> None:
    settings = project.settings
    headers = spellings(settings, name, events)
    with project.duckdb() as engine:
        profile = _profile(project, engine, name, events, tables)
        measurements = list(_measure_files(project, engine, events)) if events else []
        measurements += _measure_filling(settings, name, profile)
        if name in settings.logs.named and profile.rows:
            profile, out_of_order = _add_event_counts(engine, profile, "user" in settings.sources[name].columns)
            measurements.append(_measure_time_order(settings.quality, engine, headers, profile.rows, out_of_order))
            measurements += _measure_placeholder(settings, engine, name, profile)
        results = judge(measurements, settings.quality)
        if profile.rows and expectations_of(settings, name):
            draw_sample(engine, "events", profile.rows, _row_key(settings, name), size=EXPECTATION_ROWS)
            results += judge_expectations(settings, engine, name, headers)
    store_report(output, name, results, profile)
    output.facts |= {count: events.facts[count] if events else 0 for count in ("rows", "duplicates", "quarantined")}


def _profile(
    project: Project, engine: DuckDB, name: str, events: Manifest | None, tables: Mapping[str, Manifest]
) -> Profile:
    settings = project.settings
    headers = stored_headers(settings, name, events)
    define_rows(project, engine, "events", events, headers)
    watched = (used_columns(settings, name) - set(settings.sources[name].stored_columns("user"))) & headers.keys()
    draw_sample(
        engine, "events", events.facts["rows"] if events else 0, _row_key(settings, name), ["user_id", *watched]
    )
    profile = profile_columns(engine, "events", headers, watched, numeric_columns(settings, name))
    joined = join_tables(project, engine, "events", tables, events.day) if events else "events"
    segments = {
        role: count_segments(engine, joined, column)
        for role, column in _segment_columns(settings, name).items()
        if column in engine.columns(joined)
    }
    return profile.model_copy(update={"segments": segments})


def _row_key(settings: Settings, name: str) -> str:
    table = settings.tables.named.get(name)
    return f"md5_number_lower({stored_name(table.key)})" if table else "row_key"


def _add_event_counts(engine: DuckDB, profile: Profile, has_users: bool) -> tuple[Profile, int]:
    """The profile with its hours and anonymous rows, and the number of rows whose times are out of order."""
    by_hour = engine.rows(
        "SELECT hour(arrival_time) AS hour, count(*) AS total, count(*) - count(user_id) AS anonymous,"
        f" count(*) FILTER ({_OUT_OF_ORDER}) AS out_of_order FROM events GROUP BY 1"
    )
    totals = {row["hour"]: row["total"] for row in by_hour}
    counts = {
        "hours": [totals.get(hour, 0) for hour in range(24)],
        "anonymous": sum(row["anonymous"] for row in by_hour) if has_users else None,
    }
    return profile.model_copy(update=counts), sum(row["out_of_order"] for row in by_hour)


def _measure_files(project: Project, engine: DuckDB, events: Manifest) -> Iterator[Measurement]:
    facts, quality = events.facts, project.settings.quality
    faults, read = facts["faults"], facts["read"]
    yield Measurement("file_faults", len(faults), "; ".join(faults) or "every file was read to its end", high=0)
    if capped := facts.get("capped"):
        files = "; ".join(f"{file} has exactly {rows:,} rows" for file, rows in capped.items())
        message = f"{files}, the most that a pulled report holds, so it was probably cut: pull shorter periods"
        yield Measurement("row_cap", len(capped), message, high=0)
    if not read:
        return
    quarantined = f"{facts['quarantined']:,} of {read:,} rows ({facts['quarantined'] / read:.1%}) were quarantined"
    if facts["quarantined"]:
        engine.view("quarantine", project.lake.paths([events], "quarantine"), {})
        quarantined += f"; the first is in {facts['first_bad_row']}"
    for check in ("bad_rows", "quarantine"):
        high = count_ceiling(quality.rule(check).limit, read) / read
        # Noise excuses a few bad rows in a tiny file, but never all of them.
        high = high if facts["rows"] or quality.rule(check).limit == 1 else min(high, quality.rule(check).limit)
        yield Measurement(
            check, facts["quarantined"] / read, quarantined, high=high, samples=partial(_bad_rows, engine)
        )
    yield Measurement(
        "duplicates",
        facts["duplicates"] / read,
        f"{facts['duplicates']:,} of {read:,} rows ({facts['duplicates'] / read:.1%}) were dropped as duplicates",
        high=count_ceiling(quality.rule("duplicates").limit, read) / read,
    )


def _bad_rows(engine: DuckDB) -> list[SampleRow]:
    return sample_rows(engine, "quarantine", {column: column for column in ("file", "line", "reason", "text")})


def _measure_filling(settings: Settings, name: str, profile: Profile) -> Iterator[Measurement]:
    used = used_columns(settings, name)
    for stored, column in profile.columns.items():
        if stored in used and profile.rows:
            message = f"{column.header!r} has a value in {column.filled:,} of {profile.rows:,} rows"
            yield Measurement("never_filled", column.filled, message, column.header, low=1)


def _measure_time_order(
    quality: Quality, engine: DuckDB, headers: Mapping[str, str], rows: int, out_of_order: int
) -> Measurement:
    return Measurement(
        "time_order",
        out_of_order / rows,
        f"{out_of_order:,} of {rows:,} rows arrived before they happened, or precede their serving or click",
        high=count_ceiling(quality.rule("time_order").limit, rows) / rows,
        samples=partial(sample_rows, engine, "events", headers, _OUT_OF_ORDER),
    )


def _measure_placeholder(settings: Settings, engine: DuckDB, name: str, profile: Profile) -> Iterator[Measurement]:
    if profile.anonymous is None or profile.sampled < _LARGE_LOG_ROWS:
        return
    for user, count in list(count_segments(engine, "sampled", "user_id").items())[:1]:
        share = count / profile.sampled
        high = count_ceiling(settings.quality.rule("placeholder_ids").limit, profile.sampled) / profile.sampled
        message = f"the commonest user id is on {share:.1%} of rows"
        if share > high:
            message += f"; if {user!r} is a placeholder, list it under logs.{name}.placeholder_users"
        column = ", ".join(settings.sources[name].headers("user"))
        yield Measurement("placeholder_ids", share, message, column, high=high)
