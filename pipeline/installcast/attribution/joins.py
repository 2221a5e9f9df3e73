"""Attribution, one arrival day at a time.

A day's step holds the joins whose last side arrived on that day. It reads nothing that came later, so a late event
adds to its own day and never rewrites an earlier one; labels gather the days since.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial

from installcast.attribution.events import arrival_days, arrivals, event_view, first_event_day
from installcast.attribution.lookups import join_lookups, lookup_inputs, table_lookups
from installcast.attribution.matching import CLOCK_SKEW_SECONDS, ConversionRules, within_window
from installcast.config import Settings
from installcast.lake import Manifest, Output, Project, Step
from installcast.lake.engine import Engine
from installcast.model import Lookup
from installcast.schema.columns import sql_text
from installcast.schema.days import SECONDS_PER_DAY, day_key, shift, start_of

_PARENTS = {"clicks": "impressions", "conversions": "clicks"}


@dataclass(frozen=True)
class _Join:
    day: date
    window_days: float
    parents: Sequence[Manifest]
    children: Sequence[Manifest]
    lookups: Sequence[Lookup]
    parent_column: str | None  # the ad's format for clicks, its app for conversions

    @property
    def midnight(self) -> str:
        return f"TIMESTAMP '{start_of(self.day)}'"


def attributed_streams(settings: Settings) -> list[str]:
    """The events that are joined to a parent, in the order in which that must happen."""
    return [name for name in _PARENTS if name != settings.main_name and settings.log_of(name)]


def attribution_days(project: Project, name: str) -> list[date]:
    return sorted({*arrival_days(project, _PARENTS[name]), *project.lake.days(f"admitted/{name}")})


def attribution_step(project: Project, name: str, day: date) -> Step:
    settings, lake = project.settings, project.lake
    rules = settings.attribution
    window = rules.click_window_days if name == "clicks" else rules.conversion_window_days
    first = min(
        shift(first_event_day(lake.between(f"admitted/{name}", day, day), day), -window),
        shift(first_event_day(arrivals(project, _PARENTS[name], day, day), day), -CLOCK_SKEW_SECONDS / SECONDS_PER_DAY),
    )
    first = max(first, shift(day, -window - rules.max_delay_days))
    column = _format_column(settings) if name == "clicks" else ConversionRules.of(settings).click_app
    join = _Join(
        day,
        window,
        arrivals(project, _PARENTS[name], first, day),
        lake.between(f"admitted/{name}", first, day),
        table_lookups(project, [column] if column else []),
        column,
    )
    return Step(
        kind=f"attributed/{name}",
        key=day_key(day),
        build=partial(_build_clicks if name == "clicks" else _build_conversions, project, join),
        inputs=[*join.parents, *join.children, *lookup_inputs(project, join.lookups, day, day)],
        settings={
            "window_days": window,
            "column": column,
            "lookups": [lookup.model_dump() for lookup in join.lookups],
            "rule": _is_outcome(settings) if name == "clicks" else _conversion_rules(settings),
        },
    )


def _build_clicks(project: Project, join: _Join, output: Output) -> None:
    with project.engine() as engine:
        event_view(project, engine, "children", join.children)
        _define_parents(project, engine, join, ("events",))
        matches = f"""
            SELECT {_joined_columns(engine)}, {_is_outcome(project.settings)} AS counts
            FROM ({_pending_children(join)}) AS child JOIN parents AS parent ON parent.event_id = child.parent_id
            WHERE {within_window(join.window_days)}"""
        ranked = output.scratch / "ranked.parquet"
        engine.write(_arrived_today(join, matches, "example_id, counts"), ranked)
        engine.view("ranked", [ranked], {})
        select = f"SELECT {_stored_columns(engine, 'ranked')} FROM ranked"
        output.facts["rows"] = engine.write(f"{select} WHERE counts AND arrival_rank = 1", output.path("events"))
        engine.write(f"{select} WHERE NOT counts OR arrival_rank > 1", output.path("repeats"))
        output.facts["first_time"] = engine.rows("SELECT MIN(event_time) AS first_time FROM ranked")[0]["first_time"]


def _build_conversions(project: Project, join: _Join, output: Output) -> None:
    rules = ConversionRules.of(project.settings)
    with project.engine() as engine:
        event_view(project, engine, "children", join.children, rules.columns)
        _define_parents(project, engine, join, ("events", "repeats"))
        matches = rules.matches(_joined_columns(engine))
        engine.define("ranked", _arrived_today(join, matches, "example_id"))
        first = f"SELECT {_stored_columns(engine, 'ranked')} FROM ranked WHERE arrival_rank = 1"
        output.facts["rows"] = engine.write(first, output.path("events"))


def _define_parents(project: Project, engine: Engine, join: _Join, parent_tables: Sequence[str]) -> None:
    in_log = [join.parent_column] if join.parent_column and not join.lookups else []
    event_view(project, engine, "parent_events", join.parents, in_log, parent_tables)
    join_lookups(project, engine, "parent_events", join.lookups, "parents", join.day)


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


def _conversion_rules(settings: Settings) -> dict[str, str]:
    rules = ConversionRules.of(settings)
    by_user = rules.same_user and f"{rules.same_user}, nearest to the touch time"
    return {"wanted": rules.wanted, "parent_key": rules.parent_key, "last_click": by_user}
