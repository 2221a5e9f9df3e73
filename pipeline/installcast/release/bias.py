"""Expected over actual positives, overall and on large slices.

The count of positives is taken as Poisson, with its variance raised as far as users' totals show that they cluster.
Unlike a bootstrap, that holds for a slice with no positives and far out in the tails, where many slices put it.

Rates also move from day to day, and no number of rows from a few days averages that out. Given the model's `earlier`
training rows, the interval is widened by as much as their days' rates differ. Its scores of them are not used, since
it has fitted part of that change.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.special import gammaincinv, ndtr, ndtri, stdtrit

from installcast.datasets import Examples
from installcast.metrics import Interval
from installcast.model import Bins, Encoder, ListEncoder, Model
from installcast.model.encoding import split_dictionary
from installcast.model.list_encoding import split_lists
from installcast.release.scoring import Scored

LONGEST_VALUE = 60
# Rates are taken to move by this much between days, until more days than one show otherwise.
_USUAL_DAILY_CHANGE = 0.1
# A value whose share of the training rows is under this part of its later share is new: only the refit can know it.
_LEAST_EARLIER_SHARE = 0.25


class _Counts(NamedTuple):
    expected: NDArray[np.float64]
    actual: NDArray[np.float64]
    users: NDArray[np.intp]
    days: NDArray[np.intp]

    @classmethod
    def of(cls, scored: Scored) -> Self:
        examples = scored.examples
        users = np.unique(examples.users, return_inverse=True)[1]
        return cls(examples.weights * scored.scores, examples.weights * examples.labels, users, _day_numbers(examples))

    def take(self, rows: NDArray[np.intp]) -> "_Counts":
        return _Counts(self.expected[rows], self.actual[rows], self.users[rows], self.days[rows])


class _Slice(NamedTuple):
    name: str
    rows: NDArray[np.intp]
    daily_variance: float


def bias_interval(scored: Scored, confidence: float, earlier: Examples | None = None) -> Interval:
    return _interval(_Counts.of(scored), _DailyTotals(earlier).variance() if earlier else 0, confidence)


def slice_biases(
    scored: Scored, model: Model, min_share: float, confidence: float, earlier: Examples | None = None
) -> dict[str, Interval]:
    """For each value of a field that holds `min_share` of the traffic. The intervals hold together (Bonferroni)."""
    counts = _Counts.of(scored)
    slices = sorted(_slices(scored.examples, earlier, model, min_share), key=lambda each: each.name)
    each = 1 - (1 - confidence) / max(len(slices), 1)
    return {
        name: _interval(counts.take(rows), daily_variance, each)
        for name, rows, daily_variance in slices
        if effective_count(np.bincount(counts.users[rows], scored.examples.weights[rows])) >= 2
    }


def _day_numbers(examples: Examples) -> NDArray[np.intp]:
    return np.asarray(pc.dictionary_encode(examples.days.view(np.int64)).indices, np.intp)


def _slices(later: Examples, earlier: Examples | None, model: Model, min_share: float) -> Iterator[_Slice]:
    count, parts = len(later), [each for each in (later, earlier) if each]
    by_day = _DailyTotals(earlier) if earlier else None
    for field in (field for field in model.fields if count and not field.clusters):
        column = pa.chunked_array([chunk for part in parts for chunk in part.rows[field.column].chunks])
        rows, codes, describe = _values(model.encoders[field.name], column)
        cut = int(np.searchsorted(rows, count))
        shares = np.bincount(codes[:cut], later.weights.take(rows[:cut]), codes.max() + 1) / (later.weights.sum() or 1)
        large = np.flatnonzero((shares >= min_share) & (np.count_nonzero(shares) > 1))
        variances = before = np.zeros(len(large))
        if by_day and len(large):
            places = np.full(len(shares), len(large))
            places[large] = np.arange(len(large))
            before, variances = by_day.of_slices(rows[cut:] - count, places.take(codes[cut:]), len(large))
        for code, share_before, variance in zip(large.tolist(), before, variances, strict=True):
            if not by_day or share_before >= _LEAST_EARLIER_SHARE * shares[code]:
                yield _Slice(f"{field.name} {describe(code)}", rows[:cut][codes[:cut] == code], variance)


class _DailyTotals:
    def __init__(self, examples: Examples) -> None:
        self._days, self._weights = _day_numbers(examples), examples.weights
        self._positives = examples.weights * examples.labels

    def variance(self) -> float:
        expected, actual = (np.bincount(self._days, each) for each in (self._weights, self._positives))
        return excess_variance(expected, actual, _USUAL_DAILY_CHANGE)

    def of_slices(self, rows: NDArray[Any], places: NDArray[Any], count: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each slice's share of the rows and its `variance`. The place `count` stands for no slice."""
        span = self._days.max() + 1
        cells = places * span + self._days.take(rows)
        expected, actual = (
            np.bincount(cells, each.take(rows), (count + 1) * span).reshape(-1, span)[:count]
            for each in (self._weights, self._positives)
        )
        variances = [excess_variance(*each, _USUAL_DAILY_CHANGE) for each in zip(expected, actual, strict=True)]
        return expected.sum(axis=1) / (self._weights.sum() or 1), np.array(variances)


def _values(encoder: Encoder, column: pa.ChunkedArray) -> tuple[NDArray[Any], NDArray[Any], Callable[[int], str]]:
    """Rows in order, a value that each holds, and values in words. Raw, since a broken vocabulary would hide some."""
    if isinstance(encoder, ListEncoder):
        holds, items = split_lists(column, encoder.separator, encoder.max_values)
        rows, held = holds.nonzero()
        return rows, held, lambda code: f"has {items[code].as_py()[:LONGEST_VALUE] or 'no value'}"
    codes, values = (encoder.encode(column), None) if isinstance(encoder, Bins) else split_dictionary(column)

    def describe(code: int) -> str:
        value = encoder.label(code) if values is None else values[code].as_py()
        return "is empty" if value is None else f"is {str(value)[:LONGEST_VALUE]}"

    return np.arange(len(codes)), codes.astype(np.intp), describe


def _interval(counts: _Counts, daily_variance: float, confidence: float) -> Interval:
    total, seen, tail = float(counts.expected.sum()), float(counts.actual.sum()), (1 - confidence) / 2
    if not total > 0:
        return Interval(0.0, 0.0, 0.0) if seen else Interval(math.nan, 0.0, math.inf)
    estimate = total / seen if seen else math.inf
    # The users' spread is itself estimated, so with few of them the bounds are Student's. One user bounds nothing.
    degrees = effective_count(np.bincount(counts.users, counts.expected)) - 1
    users_tail = float(ndtr(stdtrit(degrees, tail))) if degrees > 0.5 else 0
    if users_tail < 1e-15:
        return Interval(estimate, 0.0, math.inf)
    residuals = np.bincount(counts.users, counts.actual - counts.expected * seen / total)
    dispersion = max(1.0, float(np.square(residuals).sum()) / max(seen, 1))
    most = dispersion * float(gammaincinv(seen / dispersion + 1, 1 - users_tail))
    if not seen:
        return Interval(estimate, total / most, math.inf)
    least = dispersion * float(gammaincinv(seen / dispersion, users_tail))
    days = effective_count(np.bincount(counts.days, counts.expected))
    drift = float(ndtri(tail)) * math.sqrt(daily_variance / days)
    below, above = (math.hypot(math.log(bound / seen), drift) if bound else math.inf for bound in (most, least))
    return Interval(estimate, estimate * math.exp(-below), estimate * math.exp(above))


def excess_variance(expected: NDArray[Any], actual: NDArray[Any], usual: float) -> float:
    """Of a group's actual over expected positives, beyond what chance gives. The `usual` deviation counts too."""
    total, degrees = actual.sum(), max(effective_count(expected) - 1, 0)
    if not total or degrees < 1e-9:  # one group's may be a rounding error above 0
        return usual**2
    expected, actual = expected[expected > 0] * total / expected.sum(), actual[expected > 0]
    excess = np.sum(np.square(actual - expected) / expected) - (len(expected) - 1)
    measured = max(excess, 0) / (total - np.square(expected).sum() / total)
    return float((degrees * measured + usual**2) / (degrees + 1))


def effective_count(totals: NDArray[np.number]) -> float:
    """How many equal groups these are worth (Kish)."""
    return float(totals.sum() ** 2 / np.square(totals).sum()) if totals.any() else 0.0
