"""Comparing a day's profile with those of the days before it."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from statistics import median, median_high, median_low

from installcast.config.quality import Rules
from installcast.quality.measurements import SAMPLE_ROWS, Measurement
from installcast.quality.profiling import LARGEST_SEGMENTS
from installcast.quality.results import Profile, SampleRow
from installcast.quality.sampling_noise import count_ceiling, fewest, mean_range, usual_range
from installcast.schema.ids import canonical_id
from installcast.schema.near_misses import loose_spelling

# Small advertisers start and stop all the time.
_MATERIAL_SEGMENT = 0.02
_ROUTINE_LAUNCH = 0.2  # the share of a day's rows to which an advertiser may rise unremarked
# A column that is usually sparse may be empty on a healthy day.
_USUALLY_FILLED = 0.5
_SPAN_SLACK_HOURS = 3


def measure_schema(today: Profile, earlier: Sequence[Profile], used: Collection[str]) -> Iterator[Measurement]:
    seen = {stored: column.header for profile in earlier for stored, column in profile.columns.items()}
    for stored, header in sorted(seen.items()):
        days = sum(stored in profile.columns for profile in earlier)
        if stored in used:
            present = stored in today.columns
            state = "present" if present else "gone"
            message = f"column {header!r} is {state}; {days} of the last {len(earlier)} days had it"
            yield Measurement("missing_column", present, message, header, low=1, expected=1)
    previous = earlier[-1].columns
    changes = [f"{today.columns[stored].header!r} is new" for stored in sorted(today.columns.keys() - previous.keys())]
    changes += [f"{previous[stored].header!r} is gone" for stored in sorted(previous.keys() - today.columns.keys())]
    yield Measurement("schema", len(changes), ", ".join(changes) or "the columns are as on the day before", high=0)


def measure_volume(rules: Rules, today: Profile, earlier: Sequence[Profile]) -> Iterator[Measurement]:
    # A log's first day is often a part of one, and says little about a whole day.
    whole = [profile for profile in earlier if len(profile.span) >= len(today.span) - _SPAN_SLACK_HOURS]
    if not whole:
        return
    counts = [profile.rows for profile in whole]
    low, high = usual_range(counts, rules["volume"].limit)
    hours = f", from {today.span.start:02d}:00 to {today.span.stop:02d}:00 UTC," if 1 < len(today.span) < 24 else ""
    message = f"{today.rows:,} rows arrived{hours} against a usual {median(counts):,.0f}"
    yield Measurement("volume", today.rows, message, low=low, high=high, expected=median(counts))
    for role in today.segments:
        if comparable := [profile for profile in whole if role in profile.segments]:
            yield from _measure_segments(rules, role, today, comparable)


def _measure_segments(rules: Rules, role: str, today: Profile, earlier: Sequence[Profile]) -> Iterator[Measurement]:
    usual_rows = median(profile.rows for profile in earlier)
    material = {
        value
        for profile in (today, *earlier)
        for value, count in profile.segments[role].items()
        if count >= _MATERIAL_SEGMENT * max(usual_rows, profile.rows)
    }
    for value in sorted(material):
        counts = [profile.segments[role].get(value, 0) for profile in earlier]
        count = today.segments[role].get(value, 0)
        low, high = usual_range(counts, rules["segment_volume"].limit)
        high = max(high, _ROUTINE_LAUNCH * today.rows) if role == "advertiser" else high
        amount = "hardly any" if not count and len(today.segments[role]) == LARGEST_SEGMENTS else f"{count:,}"
        message = f"{role} {value!r} has {amount} rows against a usual {median(counts):,.0f}"
        yield Measurement("segment_volume", count, message, f"{role} {value}", low, high, median(counts))


def measure_columns(
    rules: Rules, today: Profile, earlier: Sequence[Profile], used: Collection[str]
) -> Iterator[Measurement]:
    for stored in today.columns:
        if stored in used and (holding := [profile for profile in earlier if stored in profile.columns]):
            yield measure_empty("empty_values", rules, stored, today, holding)
            yield from _measure_emptied(rules, stored, today, holding)
            if today.columns[stored].common and (listed := [each for each in holding if each.columns[stored].common]):
                yield measure_drift("drift", rules, stored, today, listed)
                yield _measure_new_values(rules, stored, today, listed)
    with_users = [(profile.anonymous, profile.rows) for profile in earlier if profile.anonymous is not None]
    if today.anonymous is not None and with_users:
        finding = "have no user id or a placeholder"
        yield _share_rise("anonymous_rows", rules, None, (today.anonymous, today.rows), with_users, finding)


def measure_empty(check: str, rules: Rules, stored: str, today: Profile, earlier: Sequence[Profile]) -> Measurement:
    now, *before = [(profile.rows - profile.columns[stored].filled, profile.rows) for profile in (today, *earlier)]
    header = today.columns[stored].header
    return _share_rise(check, rules, header, now, before, f"have no {header!r}")


def _share_rise(
    check: str,
    rules: Rules,
    column: str | None,
    today: tuple[int, int],
    earlier: Sequence[tuple[int, int]],
    finding: str,
) -> Measurement:
    """Hold a count out of some rows to the usual share plus the check's limit."""
    (count, rows), usual = today, median(count / rows for count, rows in earlier)
    highest = median_high(mean_range(count)[1] / rows for count, rows in earlier)
    high = count_ceiling(highest + rules[check].limit, rows) / rows
    message = f"{count / rows:.1%} of rows {finding}, against a usual {usual:.1%}"
    return Measurement(check, count / rows, message, column, high=high, expected=usual)


def _measure_emptied(rules: Rules, stored: str, today: Profile, earlier: Sequence[Profile]) -> Iterator[Measurement]:
    column = today.columns[stored]
    lowest = median_high(mean_range(profile.columns[stored].filled)[0] / profile.rows for profile in earlier)
    if lowest >= _USUALLY_FILLED:
        usual = median_high(profile.columns[stored].filled / profile.rows for profile in earlier)
        share = column.filled / today.rows
        low = fewest(lowest * today.rows) / today.rows / rules["emptied_column"].limit
        message = f"column {column.header!r} is filled in {share:.1%} of rows, against a usual {usual:.1%}"
        yield Measurement("emptied_column", share, message, column.header, low=low, expected=usual)


def measure_drift(check: str, rules: Rules, stored: str, today: Profile, earlier: Sequence[Profile]) -> Measurement:
    """The total variation distance that noise cannot explain, from the median day."""
    by_day = [_moves(stored, today, profile) for profile in earlier]
    distances = [
        max(sum(move for move in moves.values() if move > 0), -sum(move for move in moves.values() if move < 0))
        for moves in by_day
    ]
    distance, header = median_low(distances), today.columns[stored].header
    position = distances.index(distance)
    moved = sorted(by_day[position], key=lambda value: -abs(by_day[position][value]))[:SAMPLE_ROWS]
    samples: list[SampleRow] = [
        {
            header: value,
            "share today": f"{_share(stored, today, value):.1%}",
            "share before": f"{_share(stored, earlier[position], value):.1%}",
        }
        for value in moved
    ]
    message = f"{distance:.1%} of rows have moved to other values of {header!r}"
    return Measurement(check, distance, message, header, high=rules[check].limit, samples=samples.copy)


def _measure_new_values(rules: Rules, stored: str, today: Profile, earlier: Sequence[Profile]) -> Measurement:
    """The share of rows whose value no recent day listed, and would have listed had it been as common then."""
    column, seen = today.columns[stored], {value for profile in earlier for value in profile.columns[stored].common}
    floor = min(mean_range(profile.columns[stored].unlisted)[1] / profile.sampled for profile in earlier)
    new = {
        value: count
        for value, count in column.common.items()
        if value not in seen and mean_range(count)[0] / today.sampled > floor
    }
    share = sum(new.values()) / today.sampled
    samples: list[SampleRow] = [
        {column.header: value, "share today": f"{count / today.sampled:.1%}"} for value, count in new.items()
    ]
    return Measurement(
        "new_values",
        share,
        f"{share:.1%} of rows have a common value of {column.header!r} that recent days did not have",
        column.header,
        high=rules["new_values"].limit,
        samples=samples[:SAMPLE_ROWS].copy,
    )


def measure_near_misses(rules: Rules, today: Profile, earlier: Sequence[Profile]) -> Iterator[Measurement]:
    """The share of rows whose value is another spelling of a usual one. It needs no earlier day."""
    for stored, column in today.columns.items():
        if not column.common:
            continue
        before: Counter[str] = Counter()
        for profile in earlier:
            before.update(profile.columns[stored].common if stored in profile.columns else {})
        # The usual spelling is the commonest of earlier days, or else of today. Models merge those of one id.
        ranked = sorted(
            {*before, *column.common}, key=lambda value: (before[value], column.common.get(value, 0), value)
        )
        usual = {loose_spelling(value): value for value in ranked}
        twins = {
            value: known
            for value in column.common
            if canonical_id(known := usual[loose_spelling(value)]) != canonical_id(value)
        }
        share = sum(column.common[value] for value in twins) / today.sampled
        named = ", ".join(f"{value!r} for {known!r}" for value, known in list(twins.items())[:SAMPLE_ROWS])
        message = f"{share:.1%} of rows have a near miss of a usual value of {column.header!r}"
        message += f", which models take for a different value: {named}" if twins else ""
        yield Measurement("near_misses", share, message, column.header, high=rules["near_misses"].limit)


def _share(stored: str, profile: Profile, value: str) -> float:
    return profile.columns[stored].common.get(value, 0) / _filled_in_sample(stored, profile)


def _filled_in_sample(stored: str, profile: Profile) -> float:
    """Drift is among the rows that have a value, since empty values have a check of their own."""
    return max(profile.sampled * profile.columns[stored].filled / profile.rows, 1)


def _moves(stored: str, today: Profile, before: Profile) -> dict[str, float]:
    """Each value's change of share, less two standard errors. An unlisted value gets the benefit of the doubt."""
    now, then, moves = today.columns[stored], before.columns[stored], {}
    rows_now, rows_then = _filled_in_sample(stored, today), _filled_in_sample(stored, before)
    for value in sorted(now.common.keys() | then.common.keys()):
        share_now = now.common.get(value, now.unlisted) / rows_now
        share_then = then.common.get(value, then.unlisted) / rows_then
        change = share_now - share_then
        if value not in (now.common if change > 0 else then.common):
            continue
        noise = 2 * math.sqrt(max(share_now, share_then) * (1 / rows_now + 1 / rows_then))
        if abs(change) > noise:
            moves[value] = change - math.copysign(noise, change)
    return moves
