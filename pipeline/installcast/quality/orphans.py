"""Whether clicks find their impressions, and conversions their clicks."""

from collections.abc import Iterator, Sequence
from datetime import date
from functools import partial

from installcast.attribution.matching import CLOCK_SKEW_SECONDS
from installcast.config.quality import Rules
from installcast.lake import Lake, Manifest
from installcast.lake.engine import Engine
from installcast.quality.checked_rows import define_rows, sample_rows
from installcast.quality.measurements import Measurement
from installcast.quality.sampling_noise import count_ceiling
from installcast.schema.columns import EVENT_COLUMNS

_PARENT = {"clicks": "impression", "conversions": "click"}
# The outcomes of a log's first days may follow parents from before its start.
_SETTLED_DAYS = 3
_UNSETTLED_ORPHANS = 0.9
# Widening a limit near 100% for noise would put it out of reach, so from this many rows it stands as it is.
_TELLING_ROWS = 100


def measure_clicks(
    lake: Lake,
    engine: Engine,
    rules: Rules,
    clicks: Manifest,
    impressions: Sequence[Manifest],
    window_days: int,
    headers: dict[str, str],
) -> Iterator[Measurement]:
    define_rows(lake, engine, "children", clicks, headers)
    engine.view("parents", lake.paths(impressions, "events"), EVENT_COLUMNS)
    engine.define(
        "joined",
        """SELECT child.*, found.parent_time FROM children AS child LEFT JOIN (
            SELECT event_id, min(event_time) AS parent_time FROM parents
            WHERE event_id IN (SELECT parent_id FROM children) GROUP BY event_id
        ) AS found ON found.event_id = child.parent_id""",
    )
    orphaned, early = "parent_time IS NULL", f"event_time < parent_time - INTERVAL {CLOCK_SKEW_SECONDS} SECOND"
    counts = f"count(*) AS total, count(*) FILTER ({orphaned}) AS orphans, count(*) FILTER ({early}) AS too_early"
    rows, orphans, too_early = engine.rows(f"SELECT {counts} FROM joined")[0].values()
    if not rows:
        return
    days = [each.day for each in impressions]
    for found in measure_orphans(rules, "clicks", orphans, rows, clicks.day, days, window_days):
        yield found.with_samples(partial(sample_rows, engine, "joined", headers, orphaned))
    with_parent = partial(sample_rows, engine, "joined", headers | {"parent_time": "impression time"}, early)
    yield measure_too_early(rules, "clicks", too_early, rows).with_samples(with_parent)


def measure_orphans(
    rules: Rules, name: str, orphans: int, rows: int, day: date, parent_days: Sequence[date], window_days: int
) -> Iterator[Measurement]:
    whole_window, usual = len(parent_days) > window_days, rules["orphans"].limit
    limits = {"orphans": usual if whole_window else max(usual, _UNSETTLED_ORPHANS)}
    if (whole_window or len(parent_days) >= _SETTLED_DAYS) and parent_days[-1] == day:
        limits["unjoinable"] = rules["unjoinable"].limit
    for check, limit in limits.items():
        yield Measurement(
            check,
            orphans / rows,
            f"{orphans:,} of {rows:,} {name} ({orphans / rows:.1%}) name no {_PARENT[name]} that has arrived",
            high=limit if check == "unjoinable" and rows >= _TELLING_ROWS else count_ceiling(limit, rows) / rows,
        )


def measure_too_early(rules: Rules, name: str, too_early: int, rows: int) -> Measurement:
    return Measurement(
        "time_order",
        too_early / rows,
        f"{too_early:,} of {rows:,} {name} happened before their {_PARENT[name]}; check the time zones of both logs",
        f"{_PARENT[name]} time",
        high=count_ceiling(rules["time_order"].limit, rows) / rows,
    )
