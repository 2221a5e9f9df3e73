"""Whether the main log has lost a large part of a day's rows.

Weekends may have half the traffic of weekdays, so the days just before say little. Two things do: the same weekday of
earlier weeks, and clicks that have not fallen with the impressions.
"""

import math
from collections.abc import Iterator, Mapping
from datetime import date
from statistics import median_high, median_low

from installcast.config.quality import Rules
from installcast.quality.measurements import Measurement
from installcast.quality.rates import Hours
from installcast.quality.results import Profile
from installcast.quality.sampling_noise import fewest, mean_range
from installcast.schema.days import shift

_WEEKS = (7, 14, 21)  # as days back
# A fall that this many days have shown already is the new level.
_DAYS_OF_A_FALL = 2


def weekday_references(day: date, history_days: int) -> list[date]:
    """The days before the history's that the check reads. A history of under a week asks for none."""
    days_back = (weeks + before for weeks in _WEEKS for before in range(_DAYS_OF_A_FALL + 1))
    return sorted(shift(day, -back) for back in days_back if back > history_days >= _WEEKS[0])


def measure_lost_rows(
    rules: Rules, day: date, profiles: Mapping[date, Profile], clicks: Hours | None
) -> Iterator[Measurement]:
    """`clicks` is given where the rows are impressions."""
    rows = profiles[day].rows
    references = [_by_weekday(day, profiles), _by_clicks(day, profiles, clicks) if clicks else None]
    if rows and (found := max(filter(None, references), default=None)):
        expected, evidence = found
        low = fewest(expected / rules["lost_rows"].limit)
        yield Measurement("lost_rows", rows, f"{rows:,} rows arrived, {evidence}", low=low, expected=expected)


def _by_weekday(day: date, profiles: Mapping[date, Profile]) -> tuple[float, str] | None:
    """In the hours that the day covers, so that one which is still arriving passes."""
    span = profiles[day].span
    counts = {each: sum(profile.hours[span.start : span.stop]) for each, profile in profiles.items()}

    def usual(of: date) -> int | None:
        earlier = [count for back in _WEEKS if (count := counts.get(shift(of, -back)))]
        return median_low(earlier) if earlier else None

    if not (weekday := usual(day)):
        return None
    before = (shift(day, -back) for back in range(1, _DAYS_OF_A_FALL + 1))
    levels = [counts[each] / then for each in before if counts.get(each) and (then := usual(each))]
    level = min(max(levels, default=1), 1)
    # Half the noise of either count, which is about that of their difference.
    expected = math.sqrt(mean_range(weekday)[0] * weekday) * level
    return expected, f"against {weekday:,} in the same hours of a usual {day:%A}"


def _by_clicks(day: date, profiles: Mapping[date, Profile], clicks: Hours) -> tuple[float, str] | None:
    totals = {each: sum(hours.values()) for each, hours in clicks.items()}
    earlier = [each for each in sorted(profiles) if each < day and profiles[each].rows and totals.get(each)]
    if len(earlier) < _DAYS_OF_A_FALL or not totals.get(day):
        return None
    counts = [profiles[each].rows for each in earlier]
    rows = min(median_low(counts), max(counts[-_DAYS_OF_A_FALL:]))
    rate = median_high(totals[each] / profiles[each].rows for each in earlier)
    expected = min(rows, mean_range(totals[day])[0] / rate)
    return expected, f"against a usual {rows:,}, while its {totals[day]:,} clicks suggest {totals[day] / rate:,.0f}"
