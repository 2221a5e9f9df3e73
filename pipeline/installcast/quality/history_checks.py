"""The checks that compare a day with the days before it, and one log with another.

They read earlier days' profiles and events within a bounded window, and never an earlier verdict. So results do not
depend on the order of a backfill, and cost no more as the workspace grows.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial

from installcast.config.quality import DEFAULT_RULES, Rule
from installcast.lake import EVENTS, Kind, Lake, Manifest, Output, Params, Project, Runtime, Step
from installcast.quality.column_roles import SourceColumns
from installcast.quality.comparisons import measure_columns, measure_near_misses, measure_schema, measure_volume
from installcast.quality.day_checks import DAY_CHECKS
from installcast.quality.funnel.checks import measure_funnel
from installcast.quality.funnel.counting import count_funnel
from installcast.quality.funnel.sources import FunnelParams, FunnelSources, funnel_sources
from installcast.quality.lost_rows import measure_lost_rows, weekday_references
from installcast.quality.measurements import Measurement, judge
from installcast.quality.orphans import measure_clicks
from installcast.quality.rates import RateParams, count_hours, measure_rates
from installcast.quality.results import CheckSummary, Profile, Report, Result, read_report, store_report
from installcast.schema.days import day_key, shift
from installcast.schema.errors import NotReadyError
from installcast.schema.roles import STREAMS


class HistoryParams(Params, frozen=True):
    rules: dict[str, Rule] = {}
    columns: SourceColumns | None = None  # conversions in their click's row have none, and are only counted
    rates: RateParams | None = None  # for the main log
    click_window_days: int | None = None  # for a clicks log that names impressions
    funnel: FunnelParams | None = None  # for conversions


class HistoryCheck(CheckSummary, frozen=True):
    ctr: float | None = None  # on the main log only, and by day of arrival
    cvr: float | None = None


HISTORY_CHECKS = Kind("history", HistoryParams, HistoryCheck, ("report",), retention="keep_files")


@dataclass(frozen=True)
class _Inputs:
    day: date
    checks: Sequence[Manifest]  # the day's own and those before it
    weeks_before: Sequence[Manifest]  # of the main log: older checks, of the same weekdays
    events: Manifest | None
    impressions: Sequence[Manifest]
    outcomes: Mapping[str, Sequence[Manifest]]  # by stream
    funnel: FunnelSources | None
    outcome_logs: Mapping[str, str | None]  # by task

    @property
    def manifests(self) -> list[Manifest]:
        others = (self.impressions, self.funnel.manifests if self.funnel else (), *self.outcomes.values())
        return [*self.weeks_before, *self.checks, *(manifest for each in others for manifest in each)]


def history_step(project: Project, name: str, day: date) -> Step:
    """Make this once every log's events, and this log's own checks, are stored for the day and those before it."""
    settings, lake, first = project.settings, project.lake, shift(day, -project.settings.quality.history_days)
    funnel = funnel_sources(project, day) if name == "conversions" else None
    names_impressions = name == "clicks" and settings.logs.impressions is not None
    params = HistoryParams(
        rules=settings.quality.rules(DEFAULT_RULES) if name in settings.sources else {},
        columns=SourceColumns.of(settings, name) if name in settings.sources else None,
        rates=RateParams.of(settings) if name == settings.main_name else None,
        click_window_days=math.ceil(settings.attribution.click_window_days) if names_impressions else None,
        funnel=funnel.params if funnel else None,
    )
    window, streams = params.click_window_days, sorted(params.rates.streams - {name}) if params.rates else []
    older = weekday_references(day, settings.quality.history_days) if params.rates else []
    inputs = _Inputs(
        day,
        checks=lake.between(DAY_CHECKS.path(name), first, day) if params.columns else [],
        weeks_before=[found for each in older if (found := lake.manifest(DAY_CHECKS.path(name), each))],
        events=lake.manifest(EVENTS.path(name), day),
        impressions=lake.between(EVENTS.path("impressions"), shift(day, -window), day) if window else [],
        outcomes={stream: lake.between(EVENTS.path(stream), first, day) for stream in streams},
        funnel=funnel,
        outcome_logs={task: settings.log_of(STREAMS[task][1]) for task in settings.rate_tasks},
    )
    return HISTORY_CHECKS.step(project, [name], day, params, inputs.manifests, partial(_build, name, inputs))


def _build(name: str, inputs: _Inputs, runtime: Runtime, params: HistoryParams, output: Output) -> HistoryCheck:
    lake, rules, day = runtime.lake, params.rules, inputs.day
    rates: dict[str, float] = {}
    measurements: list[Measurement] = []
    with runtime.duckdb() as engine:
        funnel = count_funnel(runtime, engine, inputs.funnel) if inputs.funnel else None
        if params.columns:
            profiles, headers = _profiles(lake, inputs.checks), params.columns.spellings(inputs.events)
            if day not in profiles:
                raise NotReadyError(f"{name} has not been checked for {day_key(day)}; run `installcast run` first")
            earlier = [profile for each, profile in profiles.items() if each < day and profile.rows]
            measurements += _compare(params.rules, params.columns, profiles[day], earlier)
            if params.rates:
                hours = {stream: count_hours(lake, engine, events) for stream, events in inputs.outcomes.items()}
                hours[name] = {each: dict(enumerate(profile.hours)) for each, profile in profiles.items()}
                rates, swings = measure_rates(params.rates, rules, day, profiles[day].span, hours)
                measurements += swings
                clicks = hours.get("clicks") if name == "impressions" else None
                measurements += measure_lost_rows(rules, day, _profiles(lake, inputs.weeks_before) | profiles, clicks)
            if inputs.events and (window := params.click_window_days):
                measurements += measure_clicks(lake, engine, rules, inputs.events, inputs.impressions, window, headers)
            if inputs.funnel and funnel:
                measurements += measure_funnel(rules, engine, inputs.funnel, funnel, headers)
        results = [_with_source(result, inputs) for result in judge(measurements, rules)]
        summary = store_report(output, Report(name=name, results=results, funnel=funnel))
    return HistoryCheck(**dict(summary), **rates)


def _with_source(result: Result, inputs: _Inputs) -> Result:
    """A rate is checked with the main log, but one that is too low lacks rows of its outcomes' log."""
    source = inputs.outcome_logs.get(result.check.partition("_")[0])
    return result.model_copy(update={"source": source}) if source and result.too_low else result


def _profiles(lake: Lake, checks: Sequence[Manifest]) -> dict[date, Profile]:
    return {check.day: profile for check in checks if (profile := read_report(lake, check).profile)}


def _compare(
    rules: Mapping[str, Rule], columns: SourceColumns, today: Profile, earlier: Sequence[Profile]
) -> list[Measurement]:
    measurements = list(measure_near_misses(rules, today, earlier)) if today.rows else []
    if earlier:
        measurements += measure_volume(rules, today, earlier)
    if earlier and today.rows:
        measurements += measure_schema(today, earlier, columns.used)
        measurements += measure_columns(rules, today, earlier, columns.used)
    return measurements
