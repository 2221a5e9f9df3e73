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
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array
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
        users, days = (np.unique(each, return_inverse=True)[1] for each in (examples.users, examples.days))
        return cls(examples.weights * scored.scores, examples.weights * examples.labels, users, days)

    def take(self, rows: NDArray[np.intp]) -> "_Counts":
        return _Counts(self.expected[rows], self.actual[rows], self.users[rows], self.days[rows])


def bias_interval(scored: Scored, confidence: float, earlier: Examples | None = None) -> Interval:
    return _interval(_Counts.of(scored), _earlier_counts(earlier), confidence)


def slice_biases(
    scored: Scored, model: Model, min_share: float, confidence: float, earlier: Examples | None = None
) -> dict[str, Interval]:
    """For each value of a field that holds `min_share` of the traffic. The intervals hold together (Bonferroni)."""
    counts, before = _Counts.of(scored), _earlier_counts(earlier)
    slices = sorted(_slices(scored, earlier, model, min_share), key=lambda each: each[0])
    each = 1 - (1 - confidence) / max(len(slices), 1)
    return {
        name: _interval(counts.take(rows), before.take(earlier_rows) if before else None, each)
        for name, rows, earlier_rows in slices
        if effective_count(np.bincount(counts.users[rows], scored.examples.weights[rows])) >= 2
    }


def _earlier_counts(earlier: Examples | None) -> _Counts | None:
    return _Counts.of(Scored(earlier, np.ones(len(earlier)))) if earlier else None


def _slices(
    scored: Scored, earlier: Examples | None, model: Model, min_share: float
) -> Iterator[tuple[str, NDArray[np.intp], NDArray[np.intp]]]:
    """Each one's name, its rows, and its rows among the earlier ones."""
    count, parts = len(scored.scores), [each for each in (scored.examples, earlier) if each]
    weights = np.concatenate([part.weights / (part.weights.sum() or 1) for part in parts])
    later = np.arange(len(weights)) < count
    for field in model.fields:
        if field.clusters or not count:
            continue
        column = pa.chunked_array([chunk for part in parts for chunk in part.rows[field.column].chunks])
        holds, describe = _values(model.encoders[field.name], column)
        shares, before = (weights * later) @ holds, (weights * ~later) @ holds
        large = (shares >= min_share) & (np.count_nonzero(shares) > 1)
        if earlier:
            large &= before >= _LEAST_EARLIER_SHARE * shares
        for code in np.flatnonzero(large).tolist():
            rows = holds.indices[holds.indptr[code] : holds.indptr[code + 1]].astype(np.intp)
            yield f"{field.name} {describe(code)}", rows[rows < count], rows[rows >= count] - count


def _values(encoder: Encoder, column: pa.ChunkedArray) -> tuple[csc_array, Callable[[int], str]]:
    """Which rows hold which value, and each in words. By raw value, since a broken vocabulary would hide its slices."""
    if isinstance(encoder, ListEncoder):
        holds, items = split_lists(column, encoder.separator, encoder.max_values)
        return csc_array(holds), lambda code: f"has {items[code].as_py()[:LONGEST_VALUE] or 'no value'}"
    codes, values = (encoder.encode(column), None) if isinstance(encoder, Bins) else split_dictionary(column)

    def describe(code: int) -> str:
        value = encoder.label(code) if values is None else values[code].as_py()
        return "is empty" if value is None else f"is {str(value)[:LONGEST_VALUE]}"

    return csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1))).tocsc(), describe


def _interval(counts: _Counts, earlier: _Counts | None, confidence: float) -> Interval:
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
    drift = float(ndtri(tail)) * math.sqrt(_daily_variance(earlier) / days) if earlier else 0
    below, above = (math.hypot(math.log(bound / seen), drift) if bound else math.inf for bound in (most, least))
    return Interval(estimate, estimate * math.exp(-below), estimate * math.exp(above))


def excess_variance(expected: NDArray[Any], actual: NDArray[Any], usual: float) -> float:
    """Of a group's actual over expected positives, beyond what chance gives. The `usual` deviation counts too."""
    total, degrees = actual.sum(), max(effective_count(expected) - 1, 0)
    if not (total and degrees):
        return usual**2
    expected, actual = expected[expected > 0] * total / expected.sum(), actual[expected > 0]
    excess = np.sum(np.square(actual - expected) / expected) - (len(expected) - 1)
    measured = max(excess, 0) / (total - np.square(expected).sum() / total)
    return float((degrees * measured + usual**2) / (degrees + 1))


def _daily_variance(counts: _Counts) -> float:
    expected, actual = (np.bincount(counts.days, each) for each in (counts.expected, counts.actual))
    return excess_variance(expected, actual, _USUAL_DAILY_CHANGE)


def effective_count(totals: NDArray[np.number]) -> float:
    """How many equal groups these are worth (Kish)."""
    return float(totals.sum() ** 2 / np.square(totals).sum()) if totals.any() else 0.0
