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
from installcast.quality.comparisons import measure_columns, measure_near_misses, measure_schema, measure_volume
from installcast.quality.funnel.checks import measure_funnel
from installcast.quality.funnel.counting import count_funnel
from installcast.quality.funnel.sources import FunnelSources, funnel_sources
from installcast.quality.orphans import measure_clicks
from installcast.quality.rates import Hours, count_hours, measure_rates, rate_streams, window_days
from installcast.quality.results import Profile, read_report, store_report
from installcast.quality.rows import spellings, used_columns
from installcast.quality.suite import Measurement, judge
from installcast.schema.days import day_key, shift
from installcast.schema.errors import NotReadyError


@dataclass(frozen=True)
class _Inputs:
    checks: Sequence[Manifest]  # the day's own and those before it
    events: Manifest | None
    impressions: Sequence[Manifest] | None  # for a clicks log that names them
    outcomes: Mapping[str, Sequence[Manifest]]  # by stream, for the main log
    funnel: FunnelSources | None  # for conversions

    @property
    def manifests(self) -> list[Manifest]:
        others = (self.impressions or (), self.funnel.manifests if self.funnel else (), *self.outcomes.values())
        return [*self.checks, *(manifest for each in others for manifest in each)]


def history_step(project: Project, name: str, day: date, lake: Lake | None = None) -> Step:
    """Make this once every log's events, and this log's own checks, are stored for the day and those before it."""
    settings, lake, kind = project.settings, lake or project.lake, f"history/{name}"
    funnel = funnel_sources(project, lake, day) if name == "conversions" else None
    rules = {"conversions": vars(funnel.rules)} if funnel else {}
    if name not in settings.sources:
        build = partial(_count_in_row, project, name, funnel)
        return Step(kind, day_key(day), build, funnel.manifests if funnel else (), rules)
    first, shown_since = shift(day, -settings.quality.history_days), shift(day, -window_days(settings, "clicks"))
    streams = rate_streams(settings) if name == settings.main_name else []
    names_impressions = name == "clicks" and settings.logs.impressions is not None
    inputs = _Inputs(
        checks=lake.between(f"quality/{name}", first, day),
        events=lake.manifest(f"events/{name}", day),
        impressions=lake.between("events/impressions", shown_since, day) if names_impressions else None,
        outcomes={stream: lake.between(f"events/{stream}", first, day) for stream in streams},
        funnel=funnel,
    )
    return Step(
        kind=kind,
        key=day_key(day),
        build=partial(_build, project, name, day, inputs),
        inputs=inputs.manifests,
        settings={
            "rules": {check: settings.quality.rule(check) for check in DEFAULT_RULES},
            "history_days": settings.quality.history_days,
            "windows": [window_days(settings, stream) for stream in ("clicks", "conversions")],
            **rules,
        },
    )


def _count_in_row(project: Project, name: str, sources: FunnelSources | None, output: Output) -> None:
    """Outcomes that stand in their parent's row are checked with it, and only counted here."""
    with project.duckdb() as engine:
        store_report(output, name, [], funnel=sources and count_funnel(project, engine, sources))


def _build(project: Project, name: str, day: date, inputs: _Inputs, output: Output) -> None:
    settings = project.settings
    reports = {check.day: read_report(project.lake, check) for check in inputs.checks}
    profiles = {each: report.profile for each, report in reports.items() if report.profile}
    if day not in profiles:
        raise NotReadyError(f"{name} has not been checked for {day_key(day)}; run `installcast run` first")
    today, earlier = profiles[day], [profile for each, profile in profiles.items() if each < day and profile.rows]
    measurements: list[Measurement] = []
    if today.rows:
        measurements += measure_near_misses(settings.quality, today, earlier)
    if earlier:
        measurements += measure_volume(settings.quality, today, earlier)
    if earlier and today.rows:
        used = used_columns(settings, name)
        measurements += measure_schema(today, earlier, used)
        measurements += measure_columns(settings.quality, today, earlier, used)
    funnel = None
    with project.duckdb() as engine:
        if inputs.outcomes:
            hours = {stream: count_hours(project, engine, events) for stream, events in inputs.outcomes.items()}
            rates, swings = measure_rates(settings, day, today.span, hours | {name: _hours(profiles)})
            output.facts |= rates
            measurements += swings
        if inputs.events and inputs.impressions is not None:
            measurements += measure_clicks(project, engine, inputs.events, inputs.impressions)
        if inputs.funnel:
            funnel, headers = count_funnel(project, engine, inputs.funnel), spellings(settings, name, inputs.events)
            measurements += measure_funnel(settings.quality, engine, inputs.funnel, funnel, headers)
        store_report(output, name, judge(measurements, settings.quality), funnel=funnel)


def _hours(profiles: Mapping[date, Profile]) -> Hours:
    return {day: dict(enumerate(profile.hours)) for day, profile in profiles.items()}
