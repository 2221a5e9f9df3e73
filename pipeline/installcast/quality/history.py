"""The checks that compare a day with the days before it, and one log with another.

They read earlier days' profiles and events within a bounded window, and never an earlier verdict. So results do not
depend on the order of a backfill, and cost no more as the workspace grows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial

from installcast.config.quality import DEFAULT_RULES
from installcast.lake import Lake, Manifest, Output, Project, Step
from installcast.quality.comparisons import measure_columns, measure_schema, measure_volume
from installcast.quality.outcomes import (
    Hours,
    count_hours,
    measure_joins,
    measure_rates,
    parent_log,
    rate_streams,
    window_days,
)
from installcast.quality.results import Profile, read_report, store_report
from installcast.quality.rows import used_columns
from installcast.quality.suite import Measurement, judge
from installcast.schema.days import day_key, shift
from installcast.schema.errors import NotReadyError


@dataclass(frozen=True)
class _Inputs:
    checks: Sequence[Manifest]  # the day's own and those before it
    events: Manifest | None
    parents: Sequence[Manifest]
    outcomes: Mapping[str, Sequence[Manifest]]  # by stream, for the main log


def history_step(project: Project, name: str, day: date, lake: Lake | None = None) -> Step:
    """Make this once every log's events, and this log's own checks, are stored for the day and those before it."""
    settings, lake, kind = project.settings, lake or project.lake, f"history/{name}"
    if name not in settings.sources:
        return Step(kind, day_key(day), partial(store_report, name=name, results=[]))
    first, parent = shift(day, -settings.quality.history_days), parent_log(settings, name)
    streams = rate_streams(settings) if name == settings.main_name else []
    inputs = _Inputs(
        checks=lake.between(f"quality/{name}", first, day),
        events=lake.manifest(f"events/{name}", day),
        parents=lake.between(f"events/{parent}", shift(day, -window_days(settings, name)), day) if parent else [],
        outcomes={stream: lake.between(f"events/{stream}", first, day) for stream in streams},
    )
    return Step(
        kind=kind,
        key=day_key(day),
        build=partial(_build, project, name, day, inputs),
        inputs=[*inputs.checks, *inputs.parents, *(each for stream in inputs.outcomes.values() for each in stream)],
        settings={
            "rules": {check: settings.quality.rule(check) for check in DEFAULT_RULES},
            "history_days": settings.quality.history_days,
            "windows": [window_days(settings, stream) for stream in ("clicks", "conversions")],
        },
    )


def _build(project: Project, name: str, day: date, inputs: _Inputs, output: Output) -> None:
    settings = project.settings
    reports = {check.day: read_report(project.lake, check) for check in inputs.checks}
    profiles = {each: report.profile for each, report in reports.items() if report.profile}
    if day not in profiles:
        raise NotReadyError(f"{name} has not been checked for {day_key(day)}; run `installcast run` first")
    today, earlier = profiles[day], [profile for each, profile in profiles.items() if each < day and profile.rows]
    measurements: list[Measurement] = []
    if earlier:
        measurements += measure_volume(settings.quality, today, earlier)
    if earlier and today.rows:
        used = used_columns(settings, name)
        measurements += measure_schema(today, earlier, used)
        measurements += measure_columns(settings.quality, today, earlier, used)
    if not (inputs.outcomes or parent_log(settings, name)):
        store_report(output, name, judge(measurements, settings.quality))
        return
    with project.duckdb() as engine:
        if inputs.outcomes:
            hours = {stream: count_hours(project, engine, events) for stream, events in inputs.outcomes.items()}
            rates, swings = measure_rates(settings, day, today.span, hours | {name: _hours(profiles)})
            output.facts |= rates
            measurements += swings
        if inputs.events and parent_log(settings, name):
            measurements += measure_joins(project, engine, name, inputs.events, inputs.parents)
        store_report(output, name, judge(measurements, settings.quality))


def _hours(profiles: Mapping[date, Profile]) -> Hours:
    return {day: dict(enumerate(profile.hours)) for day, profile in profiles.items()}
