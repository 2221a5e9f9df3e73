"""Features as steps of the lake: what each reads, and so when it is stale."""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from functools import partial

from installcast.attribution import arrival_days, arrivals, event_view, join_lookups, lookup_inputs, table_lookups
from installcast.config import Settings
from installcast.features.ad_interests import AdInterests
from installcast.features.app_activity import AppActivity
from installcast.features.availability import SQL_PREFIX, feature_names
from installcast.features.click_feedback import ClickFeedback
from installcast.features.feature import Feature, Synthesis, Window, ad_streams
from installcast.features.install_propensity import InstallPropensity
from installcast.features.lookalikes import Lookalikes
from installcast.features.search_interests import SearchInterests
from installcast.features.user_feature import UserFeature
from installcast.lake import Manifest, Output, Project, Step
from installcast.model import Lookup
from installcast.schema.days import day_key, shift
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
    yield [_aggregate_step(feature, day) for day in days]
    yield [_snapshot_step(feature, day) for day in days]


def aggregate_step(project: Project, name: str, day: date) -> Step:
    """Reduce what arrived on `day`, with the joined tables as of that day."""
    return _aggregate_step(_feature(project, name), day)


def snapshot_step(project: Project, name: str, day: date) -> Step:
    """Combine the aggregates of the window that ends with `day`."""
    return _snapshot_step(_feature(project, name), day)


def synthesis(project: Project) -> Synthesis:
    """The fields of all active features, the lookups that bring them, and the crosses that they need."""
    settings = project.settings
    whole = sum((_feature(project, name).synthesis() for name in feature_names(settings)), Synthesis())
    taken = set(settings.features.sides)
    for field in whole.fields:
        if field.name in taken:
            raise settings.error("synthesized", f"two fields are named {field.name!r}; rename your column")
        taken.add(field.name)
    return whole


def _feature(project: Project, name: str) -> Feature:
    active = feature_names(project.settings)
    if name not in active:
        raise InputError(f"{project.settings.file}: {name!r} is not an active feature; {suggest(name, active)}")
    return (UserFeature if name.startswith(SQL_PREFIX) else _BUILT_IN[name])(project, name)


def _aggregate_step(feature: Feature, day: date) -> Step:
    project, reads = feature.project, feature.reads
    waits = {stream: _days_until_known(project.settings, stream) for stream in reads}
    arrived = {stream: arrivals(project, stream, shift(day, -waits[stream]), day) for stream in reads}
    joined = ad_streams(project.settings)
    lookups = {stream: table_lookups(project, reads[stream]) if stream in joined else [] for stream in reads}
    tables = [lookup for of_stream in lookups.values() for lookup in of_stream]
    return Step(
        kind=feature.kind("aggregates"),
        key=day_key(day),
        build=partial(_build_aggregate, feature, day, arrived, lookups),
        inputs=[
            *(manifest for manifests in arrived.values() for manifest in manifests),
            *lookup_inputs(project, tables, day, day),
            *feature.aggregate_inputs(day),
        ],
        settings={**feature.definition, "reads": reads, "lookups": [lookup.model_dump() for lookup in tables]},
    )


def _days_until_known(settings: Settings, stream: str) -> int:
    """An install that a click's row reports with no time of its own may have come at any time in the window."""
    in_row = stream == "conversions" and settings.logs.conversions is None
    return math.ceil(settings.attribution.conversion_window_days) if in_row else 0


def _known_on(day: date, wait_days: int) -> str:
    """SQL for the events that became known on `day`. An outcome with no time of its own has its parent's."""
    if not wait_days:
        return "TRUE"
    surely_over = f"GREATEST(arrival_time, parent_time + INTERVAL {wait_days} DAY)"
    return f"CAST(CASE WHEN event_time > parent_time THEN arrival_time ELSE {surely_over} END AS DATE) = DATE '{day}'"


def _build_aggregate(
    feature: Feature,
    day: date,
    arrived: Mapping[str, Sequence[Manifest]],
    lookups: Mapping[str, Sequence[Lookup]],
    output: Output,
) -> None:
    project = feature.project
    with project.engine() as engine:
        for stream, columns in feature.reads.items():
            brought = {column for lookup in lookups[stream] for column in lookup.columns}
            own = [column for column in columns if column not in brought]
            event_view(project, engine, f"arrived_{stream}", arrived[stream], own)
            known = _known_on(day, _days_until_known(project.settings, stream))
            engine.define(f"known_{stream}", f"SELECT * FROM arrived_{stream} WHERE {known}")
            join_lookups(project, engine, f"known_{stream}", lookups[stream], stream, day)
        feature.aggregate(engine, day, output)
    output.facts["streams"] = [
        stream
        for stream, manifests in arrived.items()
        if any(manifest.files.get("events") and manifest.facts["rows"] for manifest in manifests)
    ]


def _snapshot_step(feature: Feature, day: date) -> Step:
    first = shift(day, 1 - feature.settings.synthesized.window_days)
    window = Window(day, feature.project.lake.between(feature.kind("aggregates"), first, day))
    return Step(
        kind=feature.kind("snapshots"),
        key=day_key(day),
        build=partial(_build_snapshot, feature, window),
        inputs=[*window.aggregates, *feature.snapshot_inputs(day)],
        settings=feature.definition,
    )


def _build_snapshot(feature: Feature, window: Window, output: Output) -> None:
    if not window.aggregates:
        return
    project = feature.project
    with project.engine() as engine:
        for table in window.aggregates[-1].files:
            engine.view(f"daily_{table}", project.lake.paths(window.aggregates, table), {})
        feature.snapshot(engine, window, output)
