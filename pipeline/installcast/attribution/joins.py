"""Attribution, one arrival day at a time.

A day's step holds the joins whose last side arrived on that day. It reads nothing that came later, so a late event
adds to its own day and never rewrites an earlier one; labels gather the days since.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial

from installcast.attribution.artifact import ATTRIBUTED, AttributionParams
from installcast.attribution.events import admitted_kind, arrival_days, arrivals, event_view, first_event_day
from installcast.attribution.lookups import join_lookups, lookup_inputs, table_lookups
from installcast.attribution.matching import CLOCK_SKEW_SECONDS, ConversionRules, within_window
from installcast.attribution.payments import PaymentRules
from installcast.config import Settings
from installcast.lake import Manifest, Output, Project, Runtime, Step
from installcast.lake.engine import Engine
from installcast.lake.events import Arrivals
from installcast.schema.columns import sql_text
from installcast.schema.days import SECONDS_PER_DAY, shift, start_of

_PARENTS = {"clicks": "impressions", "conversions": "clicks", "payments": "conversions"}


@dataclass(frozen=True)
class _Join:
    day: date
    parents: Sequence[Manifest]
    children: Sequence[Manifest]

    @property
    def midnight(self) -> str:
        return f"TIMESTAMP '{start_of(self.day)}'"


def attributed_streams(settings: Settings) -> list[str]:
    """The events that are joined to a parent, in the order in which that must happen."""
    return [name for name in _PARENTS if name != settings.main_name and settings.log_of(name)]


def attribution_days(project: Project, name: str) -> list[date]:
    return sorted({*arrival_days(project, _PARENTS[name]), *project.lake.days(admitted_kind(name))})


def attribution_step(project: Project, name: str, day: date) -> Step:
    settings, lake, own = project.settings, project.lake, admitted_kind(name)
    rules = settings.attribution
    window = rules.window_days(name)
    first = min(
        shift(first_event_day(lake.between(own, day, day), day), -window),
        shift(first_event_day(arrivals(project, _PARENTS[name], day, day), day), -CLOCK_SKEW_SECONDS / SECONDS_PER_DAY),
    )
    first = max(first, shift(day, -window - rules.max_delay_days))
    rule, column = _rule(settings, name)
    lookups = table_lookups(project, [column] if column else [])
    params = AttributionParams(window_days=window, column=column, lookups=lookups, rule=rule)
    join = _Join(day, arrivals(project, _PARENTS[name], first, day), lake.between(own, first, day))
    inputs = [*join.parents, *join.children, *lookup_inputs(lake, lookups, day, day)]
    return ATTRIBUTED.step(project, [name], day, params, inputs, partial(_build, join))


def _rule(settings: Settings, name: str) -> tuple[ConversionRules | PaymentRules | str, str | None]:
    """With the parent's column that it reads."""
    if name == "clicks":
        return _is_outcome(settings), _format_column(settings)
    rules = ConversionRules.of(settings)
    return PaymentRules.of(settings) if name == "payments" else rules, rules.click_app


def _build(join: _Join, runtime: Runtime, params: AttributionParams, output: Output) -> Arrivals:
    rule = params.rule
    with runtime.engine() as engine:
        event_view(runtime, engine, "children", join.children, () if isinstance(rule, str) else rule.columns)
        in_log = [params.column] if params.column and not params.lookups else []
        event_view(runtime, engine, "parent_events", join.parents, in_log, ("events", "repeats"))
        join_lookups(runtime, engine, "parent_events", params.lookups, "parents", join.day)
        if isinstance(rule, str):
            matches = f"""
                SELECT {_joined_columns(engine)}, {rule} AS counts
                FROM ({_pending_children(join)}) AS child JOIN parents AS parent ON parent.event_id = child.parent_id
                WHERE {within_window(params.window_days)}"""
            return _write_with_repeats(engine, join, matches, output)
        if isinstance(rule, PaymentRules):
            matches = rule.matches(f"{_joined_columns(engine)}, TRUE AS counts", params.window_days)
            return _write_with_repeats(engine, join, matches, output)
        engine.define("ranked", _arrived_today(join, rule.matches(_joined_columns(engine)), "example_id"))
        first = f"SELECT {_stored_columns(engine, 'ranked')} FROM ranked WHERE arrival_rank = 1"
        return Arrivals(rows=engine.write(first, output.path("events")))


def _write_with_repeats(engine: Engine, join: _Join, matches: str, output: Output) -> Arrivals:
    ranked = output.scratch / "ranked.parquet"
    engine.write(_arrived_today(join, matches, "example_id, counts"), ranked)
    engine.view("ranked", [ranked], {})
    select = f"SELECT {_stored_columns(engine, 'ranked')} FROM ranked"
    rows = engine.write(f"{select} WHERE counts AND arrival_rank = 1", output.path("events"))
    engine.write(f"{select} WHERE NOT counts OR arrival_rank > 1", output.path("repeats"))
    return Arrivals(rows=rows, **engine.rows("SELECT MIN(event_time) AS first_time FROM ranked")[0])


def _pending_children(join: _Join) -> str:
    """The children that can join today, with their earlier siblings, which decide who came first."""
    return f"""
        SELECT * FROM children WHERE parent_id IN (
            SELECT parent_id FROM children WHERE arrival_time >= {join.midnight}
            UNION ALL SELECT event_id FROM parent_events WHERE arrival_time >= {join.midnight}
                AND event_time < {join.midnight} + INTERVAL {CLOCK_SKEW_SECONDS} SECOND)"""


def _joined_columns(engine: Engine) -> str:
    inherited = [column for column in engine.columns("parent_events") if column.startswith("c_")]
    own = [column for column in engine.columns("children") if column.startswith("c_") and column not in inherited]
    return ", ".join(
        [
            "child.event_id, child.event_name, child.event_time, child.row_key, child.spend",
            "COALESCE(child.id_missing, parent.id_missing) AS id_missing",
            "GREATEST(child.arrival_time, parent.arrival_time) AS arrival_time",
            "parent.event_id AS parent_id, parent.event_time AS parent_time",
            *(f"parent.{column}" for column in ("example_id", "serve_time", "user_id", "user_key", *inherited)),
            *(f"child.{column}" for column in own),
        ]
    )


def _arrived_today(join: _Join, matches: str, siblings: str) -> str:
    return f"""
        SELECT * FROM (
            SELECT *, ROW_NUMBER() OVER (
                PARTITION BY {siblings} ORDER BY arrival_time, event_time, event_id, parent_id) AS arrival_rank
            FROM ({matches}) AS matches) AS ranks
        WHERE arrival_time >= {join.midnight}"""


def _stored_columns(engine: Engine, view: str) -> str:
    return ", ".join(column for column in engine.columns(view) if column not in ("counts", "arrival_rank"))


def _format_column(settings: Settings) -> str | None:
    """The ad's format matters only where completed views are logged."""
    clicks = settings.logs.clicks
    logged = "completed" in settings.main_log.columns or (clicks is not None and "event" in clicks.columns)
    return settings.role_column("ad_format") if logged else None


def _is_outcome(settings: Settings) -> str:
    """A video ad's outcome is its completed view, and any other ad's its click."""
    column, rules = _format_column(settings), settings.attribution
    if column is None or not rules.video_formats:
        return "TRUE"
    formats = ", ".join(sql_text(name.lower()) for name in rules.video_formats)
    completed = sql_text(rules.completed_view_event.lower())
    is_video = f"LOWER(COALESCE(parent.{column}, '')) IN ({formats})"
    return f"(({is_video}) = (LOWER(COALESCE(child.event_name, '')) = {completed}))"
