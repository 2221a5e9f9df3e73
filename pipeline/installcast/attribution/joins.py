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
from installcast.config import Settings
from installcast.lake import Manifest, Output, Project, Step
from installcast.lake.engine import Engine
from installcast.model import Lookup
from installcast.schema.columns import sql_text
from installcast.schema.days import SECONDS_PER_DAY, day_key, shift, start_of

# An outcome may be stamped this long before its cause, since two servers' clocks differ.
CLOCK_SKEW_SECONDS = 300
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

    def within_window(self, skew_seconds: int) -> str:
        return (
            f"child.event_time >= parent.event_time - INTERVAL {skew_seconds} SECOND AND child.event_time"
            f" <= parent.event_time + INTERVAL {round(self.window_days * SECONDS_PER_DAY)} SECOND"
        )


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
    column = _format_column(settings) if name == "clicks" else _app_column(settings)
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
        _define_sides(project, engine, join, ("events",))
        matches = f"""
            SELECT {_joined_columns(engine)}, {_is_outcome(project.settings)} AS counts
            FROM ({_pending_children(join)}) AS child JOIN parents AS parent ON parent.event_id = child.parent_id
            WHERE {join.within_window(CLOCK_SKEW_SECONDS)}"""
        ranked = output.scratch / "ranked.parquet"
        engine.write(_arrived_today(join, matches, "example_id, counts"), ranked)
        engine.view("ranked", [ranked], {})
        select = f"SELECT {_stored_columns(engine, 'ranked')} FROM ranked"
        output.facts["rows"] = engine.write(f"{select} WHERE counts AND arrival_rank = 1", output.path("events"))
        engine.write(f"{select} WHERE NOT counts OR arrival_rank > 1", output.path("repeats"))
        output.facts["first_time"] = engine.rows("SELECT MIN(event_time) AS first_time FROM ranked")[0]["first_time"]


def _build_conversions(project: Project, join: _Join, output: Output) -> None:
    rules = _conversion_rules(project.settings)
    with project.engine() as engine:
        _define_sides(project, engine, join, ("events", "repeats"))
        columns = _joined_columns(engine)
        matches = f"""
            SELECT {columns} FROM children AS child
            JOIN parents AS parent ON parent.{rules["parent_key"]} = child.parent_id
            WHERE {rules["wanted"]} AND {join.within_window(CLOCK_SKEW_SECONDS)}"""
        if rules["last_click"]:
            # Only clicks known on the conversion's day compete, or a late click would win the same install again.
            matches += f"""
                UNION ALL SELECT {columns} FROM children AS child JOIN parents AS parent ON {rules["last_click"]}
                WHERE child.parent_id IS NULL AND {rules["wanted"]} AND {join.within_window(0)}
                    AND CAST(parent.arrival_time AS DATE) <= CAST(child.arrival_time AS DATE)
                QUALIFY ROW_NUMBER() OVER (
                    PARTITION BY child.event_id ORDER BY parent.event_time DESC, parent.event_id) = 1"""
        engine.define("ranked", _arrived_today(join, matches, "example_id"))
        first = f"SELECT {_stored_columns(engine, 'ranked')} FROM ranked WHERE arrival_rank = 1"
        output.facts["rows"] = engine.write(first, output.path("events"))


def _define_sides(project: Project, engine: Engine, join: _Join, parent_tables: Sequence[str]) -> None:
    conversions = project.settings.logs.conversions
    app = conversions.column("app") if conversions else None
    event_view(project, engine, "children", join.children, [app] if app else [])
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


def _app_column(settings: Settings) -> str | None:
    conversions, clicks = settings.logs.conversions, settings.logs.clicks
    if conversions is None or not {"user", "app"} <= conversions.columns.keys():
        return None
    return settings.role_column("app") or (clicks.column("app") if clicks else None)


def _conversion_rules(settings: Settings) -> dict[str, str]:
    """SQL for which conversions count, which id of the parent they name, and how those with none find a click."""
    log = settings.logs.conversions
    if log is None:
        in_impression_row = settings.log_of("conversions") == "impressions"
        return {"wanted": "TRUE", "parent_key": "example_id" if in_impression_row else "event_id", "last_click": ""}
    event = sql_text((settings.attribution.conversion_event or "install").lower())
    last_click = ["parent.user_id = child.user_id"] if {"user", "time"} <= log.columns.keys() else []
    if last_click and (app := _app_column(settings)):
        last_click.append(f"parent.{app} = child.{log.column('app')}")
    if last_click and "touch_time" in log.columns:
        last_click.append("child.touch_time IS NOT NULL")  # the others are organic
    return {
        "wanted": f"LOWER(child.event_name) = {event}" if "event" in log.columns else "TRUE",
        "parent_key": "event_id" if settings.logs.clicks else "example_id",
        "last_click": " AND ".join(last_click),
    }
