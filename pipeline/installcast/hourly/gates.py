"""Which rows an update may learn from, and whether it may serve. Each refusal needs evidence."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import pdtr, pdtrc

from installcast.hourly.corrections import is_new
from installcast.hourly.rows import SECONDS_PER_HOUR, Rows
from installcast.metrics import Interval, ratio_interval, row_losses, sigmoid
from installcast.model import Field, Model
from installcast.model.encoding import split_dictionary
from installcast.registry.updates import UpdateParams
from installcast.schema.days import hour_key

# Resent and late rows leave a few clicks of a whole hour without their impression.
_MAX_ORPHAN_SHARE = 0.25
# A value that does a third as well as the champion expects has none of these positives once in 150 times.
_EXPECTED_OF_SILENT_VALUE = 15
_HELD_OUT_SHARE = 0.25

Faults = dict[int, str]  # why each hour is left out


def half_delivered_hours(counts: Iterable[Mapping[str, int]], params: UpdateParams) -> Faults:
    return {
        each["hour"]: "over a quarter of the clicks have no impression"
        for each in counts
        if each["orphans"] and pdtrc(each["orphans"] - 1, _MAX_ORPHAN_SHARE * each["clicks"]) < _tail(params)
    }


def biased_hours(rows: Rows, corrections: Model, params: UpdateParams, outcomes: str) -> Faults:
    """The hours whose positives are too few or too many for the corrected scores, alone or as the newest together."""
    hours, places = np.unique(rows.hours, return_inverse=True)
    scores = sigmoid(rows.margins + corrections.margins(rows.values))
    seen, expected = np.bincount(places, rows.labels > 0), np.bincount(places, rows.weights * scores)

    def chance(seen: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.float64]:
        too_many = np.where(seen > 0, pdtrc(np.maximum(seen - 1, 0), expected * params.max_bias), 1)
        return np.asarray(np.minimum(pdtr(seen, expected / params.max_bias), too_many))

    biased = chance(seen, expected) < _tail(params)
    # One hour of a small log shows little, and a feed that has broken stays broken.
    from_hour = chance(*(np.cumsum(counts[::-1])[::-1] for counts in (seen * ~biased, expected * ~biased)))
    if from_hour.min() < _tail(params):
        biased[np.argmin(from_hour) :] = True
    reason = f"{seen[biased].sum():,.0f} {outcomes} came where {expected[biased].sum():,.0f} were expected"
    return dict.fromkeys(hours[biased].tolist(), reason)


def silent_values(
    rows: Rows, fields: Sequence[Field], champions: Sequence[Model], outcomes: str
) -> Iterator[tuple[NDArray[np.bool_], str]]:
    """The rows of values with no positive at all where many were expected, which is how broken tracking looks."""
    expected = rows.weights * sigmoid(rows.margins)
    for field in fields:
        codes, values = split_dictionary(rows.values[field.column])
        of_value = np.bincount(codes, expected, len(values))
        silent = np.bincount(codes, rows.labels, len(values)) == 0
        new = is_new(values, field, champions)
        # New values are small one by one, and may share a fault.
        together = silent[new].all() and of_value[new].sum() >= _EXPECTED_OF_SILENT_VALUE
        silent &= (of_value >= _EXPECTED_OF_SILENT_VALUE) | (new & together & (of_value > 0))
        if silent.any():
            names = sorted(map(str, values.filter(silent).to_pylist()))
            named = ", ".join(map(repr, names[:3])) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
            yield (
                silent[codes],
                f"{field.name} {named}: no {outcomes} came where {of_value[silent].sum():,.0f} were expected",
            )


def held_out_loss(rows: Rows, fit: Callable[[Rows], Model], params: UpdateParams) -> Interval | None:
    """On the newest hours, the log loss with corrections from the earlier ones, over the champions' own."""
    hours, places = np.unique(rows.hours, return_inverse=True)
    if len(hours) < 2:
        return None
    before = np.cumsum(np.bincount(places, rows.weights))
    first = np.clip(np.searchsorted(before, (1 - _HELD_OUT_SHARE) * before[-1]), 1, len(hours) - 1)
    corrections, newest = fit(rows.take(places < first)), rows.take(places >= first)
    corrected, frozen = (
        newest.weights * newest.trust * row_losses(newest.labels, sigmoid(newest.margins + added))
        for added in (corrections.margins(newest.values), 0)
    )
    return ratio_interval(corrected, frozen, newest.users, params.confidence)


def describe(faults: Faults) -> Iterator[str]:
    for reason in dict.fromkeys(faults[hour] for hour in sorted(faults)):
        hours = [hour for hour in sorted(faults) if faults[hour] == reason]
        first, last = (hour_key(datetime.fromtimestamp(hours[end] * SECONDS_PER_HOUR, UTC)) for end in (0, -1))
        yield f"{first}: {reason}" if first == last else f"{len(hours)} hours from {first} to {last}: {reason}"


def _tail(params: UpdateParams) -> float:
    return (1 - params.confidence) / 2
