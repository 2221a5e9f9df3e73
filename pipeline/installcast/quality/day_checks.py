"""The checks that need only one source's rows on one day."""

from collections.abc import Iterator, Mapping
from datetime import date
from functools import partial

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from installcast.attribution import join_lookups, lookup_inputs
from installcast.attribution.matching import CLOCK_SKEW_SECONDS
from installcast.config.quality import Expectation, Rule, Rules
from installcast.lake import EVENTS, Kind, Manifest, Output, Params, Project, Runtime, Step
from installcast.lake.engine import DuckDB
from installcast.lake.events import Events
from installcast.model import Lookup
from installcast.quality.checked_rows import define_rows, joined_tables, sample_rows
from installcast.quality.column_roles import SourceColumns
from installcast.quality.expectations import EXPECTATION_ROWS, expectations_of, judge_expectations
from installcast.quality.measurements import Measurement, judge
from installcast.quality.profiling import count_segments, draw_sample, profile_columns, profile_list
from installcast.quality.results import CheckSummary, Profile, Report, SampleRow, store_report
from installcast.quality.sampling_noise import count_ceiling
from installcast.schema.columns import stored_name

_CHECKS = (
    "file_faults",
    "row_cap",
    "bad_rows",
    "quarantine",
    "duplicates",
    "time_order",
    "placeholder_ids",
    "never_filled",
)
_SEGMENT_ROLES = ("vertical", "advertiser")
# In a smaller log, one real user can hold a large share of the rows.
_LARGE_LOG_ROWS = 1000
_OUT_OF_ORDER = f"""(
    arrival_time < event_time - INTERVAL {CLOCK_SKEW_SECONDS} SECOND
    OR greatest(serve_time, touch_time) > event_time + INTERVAL {CLOCK_SKEW_SECONDS} SECOND)"""


class ListColumn(Params, frozen=True):
    separator: str | None
    max_values: int


class CheckParams(SourceColumns, frozen=True):
    rules: dict[str, Rule]
    expectations: list[Expectation]
    positions: list[int]  # of the expectations in the settings, for messages
    segments: dict[str, str]  # columns, by role
    tables: list[Lookup]  # that bring those columns
    lists: dict[str, ListColumn] = Field(default={}, exclude_if=lambda lists: not lists)  # by stored name


class DayCheck(CheckSummary, frozen=True):
    rows: int = 0
    duplicates: int = 0
    quarantined: int = 0


DAY_CHECKS = Kind(
    "quality",
    CheckParams,
    DayCheck,
    ("report",),
    retention="keep_files",
    added=("name", "roles", "key", "positions", "tables", "rules.row_cap"),
)


def check_step(project: Project, name: str, day: date) -> Step:
    """Profile and check one day of a log or table. Outcomes that stand in their parent's row are checked with it."""
    settings, events = project.settings, project.lake.manifest(EVENTS.path(name), day)
    columns, expectations = SourceColumns.of(settings, name), expectations_of(settings, name)
    roles = _SEGMENT_ROLES if name == settings.main_name else ()
    segments = {role: column for role in roles if (column := settings.role_column(role))}
    tables = joined_tables(project, name, day) if set(segments.values()) - columns.headers(events).keys() else []
    while tables and not set(segments.values()) & set(tables[-1].columns):
        tables.pop()  # a later table that adds no segment, such as a large one of users
    separators = {stored_name(field): separator for field, separator in settings.features.lists.items()}
    lists = {
        column: ListColumn(separator=separators.get(column), max_values=settings.features.max_list_values)
        for column in columns.headers(events)
        if events and column in columns.used and (column in separators or column in EVENTS.result(events).lists)
    }
    params = CheckParams(
        **dict(columns),
        rules=settings.quality.rules((*_CHECKS, "long_lists") if lists else _CHECKS),
        expectations=list(expectations.values()),
        positions=list(expectations),
        segments=segments,
        tables=tables,
        lists=lists,
    )
    inputs = [events, *lookup_inputs(project.lake, tables, day, day)]
    return DAY_CHECKS.step(project, [name], day, params, inputs, partial(_build, day, events))


def _build(day: date, events: Manifest | None, runtime: Runtime, params: CheckParams, output: Output) -> DayCheck:
    headers, rules, stored = params.spellings(events), params.rules, EVENTS.result(events) if events else Events()
    row_key = f"md5_number_lower({params.key})" if params.key else "row_key"
    with runtime.duckdb() as engine:
        own = params.headers(events)
        define_rows(runtime.lake, engine, "events", events, own)
        watched = (set(params.used) - params.stored("user")) & own.keys()
        draw_sample(engine, "events", stored.rows, row_key, ["user_id", *watched])
        profile = profile_columns(engine, "events", own, watched - params.lists.keys(), params.numeric)
        profile = profile.model_copy(update={"segments": _count_segments(runtime, engine, params, day)})
        measurements = list(_measure_files(runtime, engine, rules, events)) if events else []
        measurements += _measure_filling(params, profile)
        for column in sorted(watched & params.lists.keys()) if profile.sampled else ():
            form = params.lists[column]
            profile.columns[column], lengths = profile_list(engine, column, form.separator, profile.columns[column])
            measurements.append(_measure_long_lists(rules, own[column], lengths, form.max_values))
        if profile.rows and not params.key:
            profile, out_of_order = _add_event_counts(engine, profile, "user" in params.roles)
            measurements.append(_measure_time_order(rules, engine, headers, profile.rows, out_of_order))
            measurements += _measure_placeholder(params, engine, profile)
        results = judge(measurements, rules)
        if profile.rows and params.expectations:
            draw_sample(engine, "events", profile.rows, row_key, size=EXPECTATION_ROWS)
            expectations = dict(zip(params.positions, params.expectations, strict=True))
            results += judge_expectations(runtime, engine, expectations, headers)
    summary = store_report(output, Report(name=params.name, results=results, profile=profile))
    return DayCheck(**dict(summary), rows=stored.rows, duplicates=stored.duplicates, quarantined=stored.quarantined)


def _count_segments(runtime: Runtime, engine: DuckDB, params: CheckParams, day: date) -> dict[str, dict[str, int]]:
    join_lookups(runtime, engine, "events", params.tables, "joined", day)
    present = engine.columns("joined")
    return {role: count_segments(engine, "joined", name) for role, name in params.segments.items() if name in present}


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


def _measure_files(runtime: Runtime, engine: DuckDB, rules: Rules, events: Manifest) -> Iterator[Measurement]:
    stored = EVENTS.result(events)
    faults, read = stored.faults, stored.read
    yield Measurement("file_faults", len(faults), "; ".join(faults) or "every file was read to its end", high=0)
    if capped := stored.capped:
        files = "; ".join(f"{file} has exactly {rows:,} rows" for file, rows in capped.items())
        message = f"{files}, the most that a pulled report holds, so it was probably cut: pull shorter periods"
        yield Measurement("row_cap", len(capped), message, high=0)
    if not read:
        return
    quarantined = f"{stored.quarantined:,} of {read:,} rows ({stored.quarantined / read:.1%}) were quarantined"
    if stored.quarantined:
        engine.view("quarantine", runtime.lake.paths([events], "quarantine"), {})
        quarantined += f"; the first is in {stored.first_bad_row}"
    for check in ("bad_rows", "quarantine"):
        high = count_ceiling(rules[check].limit, read) / read
        # Noise excuses a few bad rows in a tiny file, but never all of them.
        high = high if stored.rows or rules[check].limit == 1 else min(high, rules[check].limit)
        yield Measurement(check, stored.quarantined / read, quarantined, high=high, samples=partial(_bad_rows, engine))
    yield Measurement(
        "duplicates",
        stored.duplicates / read,
        f"{stored.duplicates:,} of {read:,} rows ({stored.duplicates / read:.1%}) were dropped as duplicates",
        high=count_ceiling(rules["duplicates"].limit, read) / read,
    )


def _bad_rows(engine: DuckDB) -> list[SampleRow]:
    return sample_rows(engine, "quarantine", {column: column for column in ("file", "line", "reason", "text")})


def _measure_filling(params: CheckParams, profile: Profile) -> Iterator[Measurement]:
    for stored, column in profile.columns.items():
        if stored in params.used and profile.rows:
            message = f"{column.header!r} has a value in {column.filled:,} of {profile.rows:,} rows"
            yield Measurement("never_filled", column.filled, message, column.header, low=1)


def _measure_long_lists(rules: Rules, header: str, lengths: NDArray[np.integer], max_values: int) -> Measurement:
    share = float(np.mean(lengths > max_values))
    message = f"the longest list of {header!r} has {lengths.max():,} values"
    if share:
        message += (
            f", and {share:.2%} of rows have over {max_values:,}; models use a fixed sample of {max_values:,} of them,"
            " unless features.max_list_values is raised"
        )
    return Measurement("long_lists", share, message, header, high=rules["long_lists"].limit)


def _measure_time_order(
    rules: Rules, engine: DuckDB, headers: Mapping[str, str], rows: int, out_of_order: int
) -> Measurement:
    return Measurement(
        "time_order",
        out_of_order / rows,
        f"{out_of_order:,} of {rows:,} rows arrived before they happened, or precede their serving or click",
        high=count_ceiling(rules["time_order"].limit, rows) / rows,
        samples=partial(sample_rows, engine, "events", headers, _OUT_OF_ORDER),
    )


def _measure_placeholder(params: CheckParams, engine: DuckDB, profile: Profile) -> Iterator[Measurement]:
    if profile.anonymous is None or profile.sampled < _LARGE_LOG_ROWS:
        return
    for user, count in list(count_segments(engine, "sampled", "user_id").items())[:1]:
        share = count / profile.sampled
        high = count_ceiling(params.rules["placeholder_ids"].limit, profile.sampled) / profile.sampled
        message = f"the commonest user id is on {share:.1%} of rows"
        if share > high:
            message += f"; if {user!r} is a placeholder, list it under logs.{params.name}.placeholder_users"
        column = ", ".join(params.roles["user"])
        yield Measurement("placeholder_ids", share, message, column, high=high)
