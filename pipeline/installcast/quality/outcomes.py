"""Checks across logs: whether clicks and conversions find their parents, and come at their usual rate."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from statistics import median, median_high, median_low

from installcast.attribution.matching import CLOCK_SKEW_SECONDS
from installcast.config import Settings
from installcast.lake import Manifest, Project
from installcast.lake.engine import Engine
from installcast.quality.noise import count_ceiling, fewest, mean_range, most
from installcast.quality.rows import define_rows, sample_rows, spellings
from installcast.quality.suite import Measurement
from installcast.schema.columns import EVENT_COLUMNS

RATES = {"ctr": ("impressions", "clicks"), "cvr": ("clicks", "conversions")}
# The outcomes of a log's first days may follow parents from before its start.
_SETTLED_DAYS = 3
_UNSETTLED_ORPHANS = 0.9
# Widening a limit near 100% for noise would put it out of reach, so from this many rows it stands as it is.
_TELLING_ROWS = 100

Hours = Mapping[date, Mapping[int, int]]


@dataclass(frozen=True)
class _Rate:
    outcomes: int
    parents: int


def parent_log(settings: Settings, name: str) -> str | None:
    """The log whose rows this log's rows name by id."""
    columns = settings.sources[name].columns
    if name == "clicks" and settings.logs.impressions:
        return "impressions"
    return settings.log_of("clicks") if name == "conversions" and "click_id" in columns else None


def window_days(settings: Settings, name: str) -> int:
    rules = settings.attribution
    return math.ceil(rules.click_window_days if name == "clicks" else rules.conversion_window_days)


def rate_streams(settings: Settings) -> list[str]:
    return sorted({stream for task in settings.tasks for stream in RATES[task]} - {settings.main_name})


def measure_joins(
    project: Project, engine: Engine, name: str, events: Manifest, parents: Sequence[Manifest]
) -> Iterator[Measurement]:
    settings, rule = project.settings, project.settings.quality.rule
    headers = spellings(settings, name, events)
    define_rows(project, engine, "children", events, headers)
    engine.view("parents", project.lake.paths(parents, "events"), EVENT_COLUMNS)
    # A conversion with no click id is organic, or goes to the user's last click.
    named = "WHERE child.parent_id IS NOT NULL" if name == "conversions" else ""
    engine.define(
        "joined",
        f"""SELECT child.*, found.parent_time FROM children AS child LEFT JOIN (
            SELECT event_id, min(event_time) AS parent_time FROM parents
            WHERE event_id IN (SELECT parent_id FROM children) GROUP BY event_id
        ) AS found ON found.event_id = child.parent_id {named}""",
    )
    orphaned, early = "parent_time IS NULL", f"event_time < parent_time - INTERVAL {CLOCK_SKEW_SECONDS} SECOND"
    counts = f"count(*) AS total, count(*) FILTER ({orphaned}) AS orphans, count(*) FILTER ({early}) AS too_early"
    rows, orphans, too_early = engine.rows(f"SELECT {counts} FROM joined")[0].values()
    if not rows:
        return
    parent = "impression" if parent_log(settings, name) == "impressions" else "click"
    whole_window = len(parents) > window_days(settings, name)
    limits = {"orphans": rule("orphans").limit if whole_window else max(rule("orphans").limit, _UNSETTLED_ORPHANS)}
    if (whole_window or len(parents) >= _SETTLED_DAYS) and parents[-1].day == events.day:
        limits["unjoinable"] = rule("unjoinable").limit
    for check, limit in limits.items():
        yield Measurement(
            check,
            orphans / rows,
            f"{orphans:,} of {rows:,} {name} ({orphans / rows:.1%}) name no {parent} that has arrived",
            high=limit if check == "unjoinable" and rows >= _TELLING_ROWS else count_ceiling(limit, rows) / rows,
            samples=partial(sample_rows, engine, "joined", headers, orphaned),
        )
    yield Measurement(
        "time_order",
        too_early / rows,
        f"{too_early:,} of {rows:,} {name} happened before their {parent}; check the time zones of both logs",
        f"{parent} time",
        high=count_ceiling(rule("time_order").limit, rows) / rows,
        samples=partial(sample_rows, engine, "joined", headers | {"parent_time": f"{parent} time"}, early),
    )


def count_hours(project: Project, engine: Engine, events: Sequence[Manifest]) -> Hours:
    """Rows by day and hour of arrival."""
    engine.view("stream", project.lake.paths(events, "events"), EVENT_COLUMNS)
    hours: dict[date, dict[int, int]] = defaultdict(dict)
    select = "SELECT CAST(arrival_time AS DATE) AS day, hour(arrival_time) AS hour, count(*) AS total"
    for row in engine.rows(f"{select} FROM stream GROUP BY ALL"):
        hours[row["day"]][row["hour"]] = row["total"]
    return hours


def measure_rates(
    settings: Settings, day: date, span: range, hours: Mapping[str, Hours]
) -> tuple[dict[str, float], list[Measurement]]:
    """Each task's outcomes per parent, counted by arrival within `span`: the hours that the main log covers today.

    Late outcomes keep arriving after a log's last hour, and would inflate the rate of a partial day.
    """
    figures: dict[str, float] = {}
    measurements: list[Measurement] = []
    for task in settings.tasks:
        parents, outcomes = (hours[stream] for stream in RATES[task])
        rates = {
            each: _Rate(*(sum(stream.get(each, {}).get(hour, 0) for hour in span) for stream in (outcomes, parents)))
            for each in sorted(parents)
        }
        today = rates.pop(day, None)
        if today and today.parents:
            figures[task] = today.outcomes / today.parents
            # Days with no outcome are left out, or a long outage would become the norm.
            if earlier := [rate for rate in rates.values() if rate.outcomes and rate.parents]:
                measurements += [_measure_rate(settings, task, kind, today, earlier) for kind in ("swing", "break")]
    return figures, measurements


def _measure_rate(settings: Settings, task: str, kind: str, today: _Rate, earlier: Sequence[_Rate]) -> Measurement:
    factor = settings.quality.rule(f"{task}_{kind}").limit
    lowest = median_low(mean_range(rate.outcomes)[0] / rate.parents for rate in earlier)
    highs = sorted(mean_range(rate.outcomes)[1] / rate.parents for rate in earlier)
    low, high = fewest(lowest * today.parents / factor), most(median_high(highs) * today.parents * factor)
    if task == "cvr" and _converts_late(settings):
        # Late conversions follow the clicks of earlier days, and build up over a log's first attribution window.
        usual_parents = median_high(rate.parents for rate in earlier)
        settled = len(earlier) >= min(window_days(settings, "conversions"), settings.quality.history_days)
        low = fewest(lowest * min(today.parents, usual_parents) / factor)
        high = most(highs[-2:][0] * max(today.parents, usual_parents) * factor) if settled else math.inf
    if kind == "break" and len(earlier) == 1:
        # Of two days that differ, either may be the broken one, unless one has no outcome at all.
        low, high = min(low, 1), math.inf
    rate, usual = today.outcomes / today.parents, median(each.outcomes / each.parents for each in earlier)
    parents, outcomes = RATES[task]
    return Measurement(
        f"{task}_{kind}",
        rate,
        f"{today.outcomes:,} {outcomes} arrived for {today.parents:,} {parents}:"
        f" a {task.upper()} of {rate:.3%}, against a usual {usual:.3%}",
        low=low / today.parents,
        high=high / today.parents,
        expected=usual,
    )


def _converts_late(settings: Settings) -> bool:
    log = settings.log_of("conversions")
    return log == "conversions" or (log is not None and "conversion_time" in settings.sources[log].columns)
