"""Expected over actual positives, overall and on large slices.

The count of positives is taken as Poisson, with its variance raised as far as users' totals show that they cluster.
Unlike a bootstrap, that holds for a slice with no positives and far out in the tails, where many slices put it.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincinv

from installcast.metrics import Interval
from installcast.model import Bins, ListEncoder, Model
from installcast.model.encoding import split_dictionary
from installcast.model.list_encoding import split_lists
from installcast.release.scoring import Scored

_LONGEST_VALUE = 60


def bias_interval(scored: Scored, confidence: float) -> Interval:
    return _interval(*_columns(scored), confidence)


def slice_biases(scored: Scored, model: Model, min_share: float, confidence: float) -> dict[str, Interval]:
    """For each value of a field that holds `min_share` of the traffic. The intervals hold together (Bonferroni)."""
    (expected, actual, users), slices = _columns(scored), dict(_slices(scored, model, min_share))
    each = 1 - (1 - confidence) / max(len(slices), 1)
    return {name: _interval(expected[rows], actual[rows], users[rows], each) for name, rows in sorted(slices.items())}


def _columns(scored: Scored) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.intp]]:
    examples = scored.examples
    users = np.unique(examples.users, return_inverse=True)[1]
    return examples.weights * scored.scores, examples.weights * examples.labels, users


def _slices(scored: Scored, model: Model, min_share: float) -> Iterator[tuple[str, NDArray[np.intp]]]:
    rows, weights = scored.examples.rows, scored.examples.weights
    for field in model.fields:
        if field.clusters:
            continue
        encoder = model.encoders[field.name]
        # By raw value, since a broken vocabulary would hide its own slices.
        if isinstance(encoder, ListEncoder):
            held, items = split_lists(rows[field.column], encoder.separator, encoder.max_values)
            for code in np.flatnonzero(weights @ held >= min_share * weights.sum()).tolist():
                yield (
                    f"{field.name} has {items[code].as_py()[:_LONGEST_VALUE] or 'no value'}",
                    held[:, [code]].nonzero()[0],
                )
            continue
        if isinstance(encoder, Bins):
            codes, values = encoder.encode(rows[field.column]), None
        else:
            codes, values = split_dictionary(rows[field.column])
        totals = np.bincount(codes, weights)
        if np.count_nonzero(totals) > 1:
            for code in np.flatnonzero(totals >= min_share * totals.sum()).tolist():
                value = encoder.label(code) if values is None else values[code].as_py()
                shown = "empty" if value is None else str(value)[:_LONGEST_VALUE]
                yield f"{field.name} is {shown}", np.flatnonzero(codes == code)


def _interval(
    expected: NDArray[np.float64], actual: NDArray[np.float64], users: NDArray[np.intp], confidence: float
) -> Interval:
    total, seen, tail = float(expected.sum()), float(actual.sum()), (1 - confidence) / 2
    if not total > 0:
        return Interval(0.0, 0.0, 0.0) if seen else Interval(math.nan, 0.0, math.inf)
    residuals = np.bincount(users, actual - expected * seen / total)
    dispersion = max(1.0, float(np.square(residuals).sum()) / max(seen, 1))
    most = dispersion * float(gammaincinv(seen / dispersion + 1, 1 - tail))
    if not seen:
        return Interval(math.inf, total / most, math.inf)
    least = dispersion * float(gammaincinv(seen / dispersion, tail))
    return Interval(total / seen, total / most, total / least if least else math.inf)
