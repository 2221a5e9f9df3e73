"""Whether clicks and conversions come at their usual rate."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from statistics import median, median_high, median_low
from typing import Self

from installcast.config import Settings
from installcast.config.quality import Rules
from installcast.lake import Lake, Manifest, Params
from installcast.lake.engine import Engine
from installcast.quality.measurements import Measurement
from installcast.quality.sampling_noise import fewest, mean_range, most
from installcast.schema.columns import EVENT_COLUMNS
from installcast.schema.roles import STREAMS, Task

Hours = Mapping[date, Mapping[int, int]]


@dataclass(frozen=True)
class _Rate:
    outcomes: int
    parents: int


class RateParams(Params, frozen=True):
    tasks: tuple[Task, ...]
    # Where conversions have times of their own: after how many days of a log they have stopped building up.
    settled_days: int | None

    @classmethod
    def of(cls, settings: Settings) -> Self:
        log = settings.log_of("conversions")
        late = log == "conversions" or (log is not None and "conversion_time" in settings.sources[log].columns)
        settled = min(math.ceil(settings.attribution.conversion_window_days), settings.quality.history_days)
        return cls(tasks=settings.rate_tasks, settled_days=settled if late else None)

    @property
    def streams(self) -> set[str]:
        return {stream for task in self.tasks for stream in STREAMS[task]}


def count_hours(lake: Lake, engine: Engine, events: Sequence[Manifest]) -> Hours:
    """Rows by day and hour of arrival."""
    engine.view("stream", lake.paths(events, "events"), EVENT_COLUMNS)
    hours: dict[date, dict[int, int]] = defaultdict(dict)
    select = "SELECT CAST(arrival_time AS DATE) AS day, hour(arrival_time) AS hour, count(*) AS total"
    for row in engine.rows(f"{select} FROM stream GROUP BY ALL"):
        hours[row["day"]][row["hour"]] = row["total"]
    return hours


def measure_rates(
    params: RateParams, rules: Rules, day: date, span: range, hours: Mapping[str, Hours]
) -> tuple[dict[str, float], list[Measurement]]:
    """Each task's outcomes per parent, counted by arrival within `span`: the hours that the main log covers today.

    Late outcomes keep arriving after a log's last hour, and would inflate the rate of a partial day.
    """
    observed: dict[str, float] = {}
    measurements: list[Measurement] = []
    for task in params.tasks:
        parents, outcomes = (hours[stream] for stream in STREAMS[task])
        rates = {
            each: _Rate(*(sum(stream.get(each, {}).get(hour, 0) for hour in span) for stream in (outcomes, parents)))
            for each in sorted(parents)
        }
        today = rates.pop(day, None)
        if today and today.parents:
            observed[task] = today.outcomes / today.parents
            # Days with no outcome are left out, or a long outage would become the norm.
            if earlier := [rate for rate in rates.values() if rate.outcomes and rate.parents]:
                measurements += [
                    _measure_rate(params, rules, task, kind, today, earlier) for kind in ("swing", "break")
                ]
    return observed, measurements


def _measure_rate(
    params: RateParams, rules: Rules, task: Task, kind: str, today: _Rate, earlier: Sequence[_Rate]
) -> Measurement:
    factor = rules[f"{task}_{kind}"].limit
    lowest = median_low(mean_range(rate.outcomes)[0] / rate.parents for rate in earlier)
    highs = sorted(mean_range(rate.outcomes)[1] / rate.parents for rate in earlier)
    low, high = fewest(lowest * today.parents / factor), most(median_high(highs) * today.parents * factor)
    if task == "cvr" and params.settled_days is not None:
        # Late conversions follow the clicks of earlier days, and build up over a log's first attribution window.
        usual_parents = median_high(rate.parents for rate in earlier)
        settled = len(earlier) >= params.settled_days
        low = fewest(lowest * min(today.parents, usual_parents) / factor)
        high = most(highs[-2:][0] * max(today.parents, usual_parents) * factor) if settled else math.inf
    if kind == "break" and len(earlier) == 1:
        # Of two days that differ, either may be the broken one, unless one has no outcome at all.
        low, high = min(low, 1), math.inf
    rate, usual = today.outcomes / today.parents, median(each.outcomes / each.parents for each in earlier)
    parents, outcomes = STREAMS[task]
    return Measurement(
        f"{task}_{kind}",
        rate,
        f"{today.outcomes:,} {outcomes} arrived for {today.parents:,} {parents}:"
        f" a {task.upper()} of {rate:.3%}, against a usual {usual:.3%}",
        low=low / today.parents,
        high=high / today.parents,
        expected=usual,
    )
