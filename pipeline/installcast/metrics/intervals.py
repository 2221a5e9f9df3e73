"""Confidence intervals whose unit is the group (a user), since one user's rows are not independent."""

import math
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from installcast.metrics.scores import Column, ratio, weight_below, weights_or_ones

RESAMPLES = 2000
MOST_UNITS = 2000


@dataclass(frozen=True)
class Interval:
    """An estimate and its bounds, which are infinite when the data cannot bound it."""

    estimate: float
    low: float
    high: float


def ratio_interval(numerators: Column, denominators: Column, groups: Column, confidence: float = 0.95) -> Interval:
    """`sum(numerators) / sum(denominators)`, with a seeded percentile bootstrap of whole groups.

    Beyond `MOST_UNITS` groups, they are dealt at random into that many buckets and buckets are resampled.
    Buckets are independent as groups are, so the variance is the same and the cost stops growing.
    """
    estimate = ratio(np.sum(numerators, dtype=np.float64), np.sum(denominators, dtype=np.float64))
    keys, group_of_row = np.unique(groups, return_inverse=True)
    if len(keys) < 2 or math.isnan(estimate):
        return Interval(estimate, -math.inf, math.inf)
    units = min(len(keys), MOST_UNITS)
    unit_of_row = (np.random.default_rng(0).permutation(len(keys)) % units)[group_of_row]
    totals = (np.bincount(unit_of_row, values) for values in (numerators, denominators))
    above, below = (np.einsum("ru,u->r", _times_drawn(units), each) for each in totals)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = above / below
    # A resample of 0 / 0 says nothing, so it counts against both bounds.
    tail, unknown = (1 - confidence) / 2, np.isnan(ratios)
    low = np.quantile(np.where(unknown, -np.inf, ratios), tail, method="lower")
    high = np.quantile(np.where(unknown, np.inf, ratios), 1 - tail, method="higher")
    return Interval(estimate, float(low), float(high))


@lru_cache(maxsize=2)  # the gates compare several models on the same rows, and drawing takes longest
def _times_drawn(units: int) -> NDArray[np.uint8]:
    """Of shape (resamples, units)."""
    draws = np.random.default_rng(1).integers(units, size=(RESAMPLES, units), dtype=np.uint16)
    return np.array([np.bincount(each, minlength=units).astype(np.uint8) for each in draws])


def auc_interval(
    labels: Column, scores: Column, groups: Column, weights: Column | None = None, confidence: float = 0.95
) -> Interval:
    """AUC with DeLong's variance, summed by group (Obuchowski, 1997), and bounds on the logit scale.

    The bounds are 0 and 1 unless each class appears in two groups or more.
    """
    weights = weights_or_ones(weights, len(labels))
    positive = np.asarray(labels) > 0
    positives, negatives = weights * positive, weights * ~positive
    if not (positives.any() and negatives.any()):
        return Interval(math.nan, 0.0, 1.0)
    positives, negatives = positives / positives.sum(), negatives / negatives.sum()
    ranks = np.unique(scores, return_inverse=True)[1]
    beaten, beaten_by = weight_below(ranks, negatives), 1 - weight_below(ranks, positives)
    estimate = float(np.clip((positives * beaten).sum(), 0, 1))

    group_of_row = np.unique(groups, return_inverse=True)[1]
    rarer_groups = min(int(np.count_nonzero(np.bincount(group_of_row, shares))) for shares in (positives, negatives))
    if rarer_groups < 2:
        return Interval(estimate, 0.0, 1.0)
    influence = np.bincount(group_of_row, positives * (beaten - estimate) + negatives * (beaten_by - estimate))
    variance = float(np.square(influence).sum()) * rarer_groups / (rarer_groups - 1)
    return Interval(estimate, *_auc_bounds(estimate, variance, rarer_groups, confidence))


def _auc_bounds(estimate: float, variance: float, rarer_groups: int, confidence: float) -> tuple[float, float]:
    tail = (1 - confidence) / 2
    if min(estimate, 1 - estimate) < 1e-9:
        # Perfect order has no variance to show. Bound it as so many independent pairs that all fell one way.
        reach = tail ** (1 / rarer_groups)
        return (reach, 1.0) if estimate > 0.5 else (0.0, 1 - reach)
    shrink = math.exp(NormalDist().inv_cdf(tail) * math.sqrt(variance) / (estimate * (1 - estimate)))
    return estimate * shrink / (estimate * shrink + 1 - estimate), estimate / (estimate + (1 - estimate) * shrink)
