"""Field-wise Newton descent."""

import logging
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from installcast.solver.design import Design, Fit

logger = logging.getLogger(__name__)


@numba.njit(cache=True, nogil=True)
def _update(codes, margins, labels, row_weights, weights, l2, l1):
    gradient = l2 * weights
    curvature = np.full(len(weights), l2 + 1e-12)
    for row in range(len(codes)):
        probability = 1 / (1 + np.exp(-margins[row]))
        gradient[codes[row]] += row_weights[row] * (probability - labels[row])
        curvature[codes[row]] += row_weights[row] * probability * (1 - probability)
    target = weights - gradient / curvature
    steps = np.clip(np.sign(target) * np.maximum(np.abs(target) - l1 / curvature, 0) - weights, -1, 1)
    weights += steps
    for row in range(len(codes)):
        margins[row] += steps[codes[row]]
    return (curvature * steps * steps).sum() / 2


def fit(
    design: Design,
    labels: NDArray[Any],
    *,
    l2: float | Sequence[float],
    l1: float | Sequence[float] = 0.0,
    offsets: NDArray[Any] | None = None,
    row_weights: NDArray[Any] | None = None,
    start: Fit | None = None,
    tolerance: float = 1e-5,
    max_sweeps: int = 200,
) -> Fit:
    """Minimise the penalised, weighted log loss."""
    labels = np.array(labels, np.float64)
    row_weights = np.ones(len(labels)) if row_weights is None else np.array(row_weights, np.float64)
    rate = min((labels @ row_weights + 0.5) / (row_weights.sum() + 1), 1 - 1e-6)
    base = float(np.log(rate / (1 - rate))) if offsets is None else 0.0
    start = start or Fit(base, tuple(np.zeros(size) for size in design.sizes), 0, False)
    margins = np.zeros(len(labels)) + (start.margins(design) if design.names else start.intercept)
    margins += 0.0 if offsets is None else offsets
    weights = [np.array([start.intercept]), *(field.copy() for field in start.weights)]
    columns = [np.zeros(len(labels), np.uint8), *design.columns]
    ridge, lasso = (np.append(0.0, np.broadcast_to(penalty, len(design.names))) for penalty in (l2, l1))
    enough = -tolerance * row_weights.sum() * (rate * np.log(rate) + (1 - rate) * np.log1p(-rate))
    for sweep in range(1, max_sweeps + 1):
        decrease = sum(
            _update(columns[field], margins, labels, row_weights, weights[field], ridge[field], lasso[field])
            for field in np.argsort([1, *design.sizes], kind="stable")
        )
        if decrease <= enough:
            return Fit(float(weights[0][0]), tuple(weights[1:]), sweep, True)
    logger.warning("the fit did not converge in %d sweeps", max_sweeps)
    return Fit(float(weights[0][0]), tuple(weights[1:]), max_sweeps, False)
