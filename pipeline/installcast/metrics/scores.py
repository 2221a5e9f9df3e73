"""Point metrics over arrays of shape (rows,).

A label may exceed 1, as the late-label correction makes it, and a row is positive when its label is above 0.
scikit-learn's log loss and calibration curve take neither such labels nor, for the curve, weights, and its AUC
would take a fifth of the time of tuning.
A metric that the rows do not define is nan.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

Column = NDArray[Any]
Floats = NDArray[np.float64]

SMALLEST_PROBABILITY = 1e-15


def weights_or_ones(weights: Column | None, rows: int) -> Floats:
    return np.ones(rows) if weights is None else np.asarray(weights, np.float64)


def ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else math.nan


def sigmoid(margins: Column) -> Floats:
    """Probabilities from log odds."""
    with np.errstate(over="ignore"):  # An infinite denominator gives the right limit, 0.
        return np.asarray(1 / (1 + np.exp(-np.asarray(margins, np.float64))))


def row_losses(labels: Column, probabilities: Column) -> Floats:
    """`-label * log(p) - (1 - label) * log(1 - p)` for each row, finite even where p is 0 or 1."""
    labels = np.asarray(labels, np.float64)
    clipped = np.clip(np.asarray(probabilities, np.float64), SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
    return np.asarray(-labels * np.log(clipped) - (1 - labels) * np.log1p(-clipped))


def log_loss(labels: Column, probabilities: Column, weights: Column | None = None) -> float:
    """The weighted mean of `row_losses`."""
    weights = weights_or_ones(weights, len(labels))
    return ratio((weights * row_losses(labels, probabilities)).sum(), weights.sum())


def auc(labels: Column, scores: Column, weights: Column | None = None) -> float:
    """The chance that a positive row outscores a negative one, ties counting half."""
    weights, positive = weights_or_ones(weights, len(labels)), np.asarray(labels) > 0
    positives, negatives = weights * positive, weights * ~positive
    beaten = weight_below(np.unique(scores, return_inverse=True)[1], negatives)
    return ratio((positives * beaten).sum(), positives.sum() * negatives.sum())


def weight_below(ranks: Column, weights: Floats) -> Floats:
    """For each row, the total weight of rows with a lower rank, ties counting half."""
    at_rank = np.bincount(ranks, weights)
    return np.asarray((np.cumsum(at_rank) - at_rank / 2)[ranks], np.float64)


def bias(labels: Column, probabilities: Column, weights: Column | None = None) -> float:
    """Expected positives over actual ones: 1 is calibrated, and above 1 predicts too many."""
    weights = weights_or_ones(weights, len(labels))
    return ratio((weights * probabilities).sum(), (weights * labels).sum())


class CalibrationBin(BaseModel, frozen=True):
    predicted: float
    observed: float
    weight: float


def calibration(
    labels: Column, probabilities: Column, weights: Column | None = None, bins: int = 10
) -> list[CalibrationBin]:
    """Mean predicted and observed rates in up to `bins` rising bins of about equal weight. Ties share a bin."""
    weights = weights_or_ones(weights, len(labels))
    if not weights.any():
        return []
    edges = np.quantile(probabilities, np.arange(1, bins + 1) / bins, weights=weights, method="inverted_cdf")
    bin_of_row = np.searchsorted(edges[:-1], probabilities)
    sums = (np.bincount(bin_of_row, weights * values) for values in (probabilities, labels, 1.0))
    return [
        CalibrationBin(predicted=predicted / weight, observed=observed / weight, weight=weight)
        for predicted, observed, weight in zip(*sums, strict=True)
        if weight > 0
    ]
