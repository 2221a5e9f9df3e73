"""Features as steps of the lake: what each reads, and so when it is stale."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

from installcast.attribution import (
    arrival_days,
    arrivals,
    event_view,
    has_events,
    join_lookups,
    lookup_inputs,
    table_lookups,
)
from installcast.config import Settings
from installcast.features.ad_interests import AdInterests
from installcast.features.app_activity import AppActivity
from installcast.features.artifact import AGGREGATES, SNAPSHOTS, Aggregate, AggregateParams, Definition, Snapshot
from installcast.features.click_feedback import ClickFeedback
from installcast.features.feature import Feature, Synthesis, Window, ad_streams
from installcast.features.install_propensity import InstallPropensity
from installcast.features.lookalikes import Lookalikes
from installcast.features.requirements import SQL_PREFIX, feature_names
from installcast.features.search_interests import SearchInterests
from installcast.lake import CachingLake, Lake, Manifest, Output, Project, Runtime, Step
from installcast.model import Lookup
from installcast.schema.days import shift
from installcast.schema.errors import InputError, suggest

_BUILT_IN: dict[str, type[Feature]] = {
    "ad_interests": AdInterests,
    "search_interests": SearchInterests,
    "install_propensity": InstallPropensity,
    "click_feedback": ClickFeedback,
    "lookalikes": Lookalikes,
    "app_activity": AppActivity,
}


def feature_steps(project: Project, name: str) -> Iterator[list[Step]]:
    """A feature's steps, in batches. Build each batch before taking the next, which reads its manifests."""
    feature = _feature(project, name)
    yield feature.preparation()
    streams = {project.settings.main_name, *feature.reads}
    days = sorted({day for stream in streams for day in arrival_days(project, stream)})
    cached = replace(project, lake=CachingLake(project.lake))
    yield [_aggregate_step(cached, feature, day) for day in days]
    yield [_snapshot_step(cached.lake, feature, day) for day in days]


def synthesis(project: Project) -> Synthesis:
    """The fields of all active features, the lookups that bring them, and the crosses that they need."""
    settings = project.settings
    whole = sum((_feature(project, name).synthesis() for name in feature_names(settings)), Synthesis())
    taken = set(settings.features.listed)
    for field in whole.fields:
        if field.name in taken:
            raise settings.error("synthesized", f"two fields are named {field.name!r}; rename your column")
        taken.add(field.name)
    return whole


def _feature(project: Project, name: str) -> Feature:
    active = feature_names(project.settings)
    if name not in active:
        raise InputError(f"{project.settings.file}: {name!r} is not an active feature; {suggest(name, active)}")
    if not name.startswith(SQL_PREFIX):
        return _BUILT_IN[name](project, name)
    from installcast.features.sql_feature import SqlFeature  # its SQL parser is slow to import

    return SqlFeature(project, name)


@dataclass(frozen=True)
class _Stream:
    """What a day's aggregate reads of one stream."""

    arrived: Sequence[Manifest]
    lookups: Sequence[Lookup]
    wait_days: int


def _aggregate_step(project: Project, feature: Feature, day: date) -> Step:
    streams, joined = {}, ad_streams(project.settings)
    for name, columns in feature.reads.items():
        wait = days_until_known(project.settings, name)
        lookups = table_lookups(project, columns) if name in joined else []
        streams[name] = _Stream(arrivals(project, name, shift(day, -wait), day), lookups, wait)
    tables = [lookup for stream in streams.values() for lookup in stream.lookups]
    params = AggregateParams.model_validate({**feature.definition, "reads": feature.reads, "lookups": tables})
    inputs = [
        *(manifest for stream in streams.values() for manifest in stream.arrived),
        *lookup_inputs(project.lake, tables, day, day),
        *feature.aggregate_inputs(day),
    ]
    build = partial(_build_aggregate, feature, day, streams)
    return AGGREGATES.step(feature.runtime, feature.scope, day, params, inputs, build)


def days_until_known(settings: Settings, stream: str) -> int:
    """An install that a click's row reports with no time of its own may have come at any time in the window."""
    in_row = stream == "conversions" and settings.logs.conversions is None
    return math.ceil(settings.attribution.conversion_window_days) if in_row else 0


def known_at(wait_days: int) -> str:
    """SQL for the time at which an outcome became known. One with no time of its own has its parent's."""
    surely_over = f"GREATEST(arrival_time, parent_time + INTERVAL {wait_days} DAY)"
    return f"CASE WHEN event_time > parent_time THEN arrival_time ELSE {surely_over} END"


def _known_on(day: date, wait_days: int) -> str:
    return f"CAST({known_at(wait_days)} AS DATE) = DATE '{day}'" if wait_days else "TRUE"


def _build_aggregate(
    feature: Feature,
    day: date,
    streams: Mapping[str, _Stream],
    runtime: Runtime,
    params: AggregateParams,
    output: Output,
) -> Aggregate:
    with runtime.engine() as engine:
        for name, stream in streams.items():
            brought = {column for lookup in stream.lookups for column in lookup.columns}
            own = [column for column in params.reads[name] if column not in brought]
            event_view(runtime, engine, f"arrived_{name}", stream.arrived, own)
            engine.define(f"known_{name}", f"SELECT * FROM arrived_{name} WHERE {_known_on(day, stream.wait_days)}")
            join_lookups(runtime, engine, f"known_{name}", stream.lookups, name, day)
        feature.aggregate(engine, day, output)
    return Aggregate(streams=[name for name, stream in streams.items() if any(map(has_events, stream.arrived))])


def _snapshot_step(lake: Lake, feature: Feature, day: date) -> Step:
    runtime, first = feature.runtime, shift(day, 1 - feature.window_days)
    window = Window(day, lake.between(AGGREGATES.path(*feature.scope), first, day))
    params, inputs = Definition(**feature.definition), [*window.aggregates, *feature.snapshot_inputs(day)]
    return SNAPSHOTS.step(runtime, feature.scope, day, params, inputs, partial(_build_snapshot, feature, window))


def _build_snapshot(feature: Feature, window: Window, runtime: Runtime, _: Definition, output: Output) -> Snapshot:
    if not window.aggregates:
        return Snapshot()
    with runtime.engine() as engine:
        for table in window.aggregates[-1].files:
            engine.view(f"daily_{table}", engine.paths(runtime.lake, window.aggregates, table), {})
        return feature.snapshot(engine, window, output)
