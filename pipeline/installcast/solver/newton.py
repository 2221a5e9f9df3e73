"""The fit: sweeps of one Newton step a field, until a sweep gains too little.

A row has one active code in each field, so the Hessian within a field is diagonal and its Newton step is exact.
"""

import logging
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from installcast.solver.design import Codes, Design, Fit, narrow
from installcast.solver.extrapolation import Extrapolation
from installcast.solver.kernels import Doubles, Singles
from installcast.solver.nesting import find_nestings, rebalance
from installcast.solver.objective import FieldState, Objective
from installcast.solver.shards import SumOverShards, one_shard, totals

logger = logging.getLogger(__name__)

Penalty = float | Sequence[float]


def fit(
    design: Design,
    labels: NDArray[Any],
    *,
    l2: Penalty,
    l1: Penalty = 0.0,
    offsets: NDArray[Any] | None = None,
    row_weights: NDArray[Any] | None = None,
    start: Fit | None = None,
    tolerance: float | None = None,
    max_sweeps: int = 500,
) -> Fit:
    """Minimise `sum_i weight_i (softplus(s_i) - label_i s_i) + sum_f (l2_f / 2 |w_f|^2 + l1_f |w_f|_1)`.

    The margin is `s_i = offset_i + intercept + sum_f w_f[code_if]`. Labels, offsets and row weights have shape (rows,),
    and a label may exceed 1. A penalty is one number or one for each field. The objective never rises, and the fit
    stops once a sweep gains less than `tolerance` times the loss of the best constant.

    When the mean label is 0, or 1 and above, the best intercept is infinite. The result is then the constant that
    half a row of each class would give.
    """
    state = row_state(labels, offsets, row_weights)
    weights = np.zeros(1 + sum(design.sizes))
    intercept, *fields = _fields(design, len(labels), weights, l2, l1)
    weights[0], positives, total = best_constant(state)

    sweeps, converged = 0, True
    if 0 < positives < total:
        if start is not None:
            if tuple(map(len, start.weights)) != design.sizes:
                raise ValueError("a warm start needs one weight for each code of the design")
            np.concatenate([[start.intercept], *start.weights], out=weights)
        tolerance = _default_tolerance(len(labels)) if tolerance is None else tolerance
        constant_loss = -sum(count * math.log(count / total) for count in (positives, total - positives))
        sweeps, converged = _descend(intercept, fields, weights, state, tolerance * constant_loss, max_sweeps)
    if not converged:
        logger.warning("The fit of %d rows did not converge in %d sweeps; a larger penalty helps.", len(labels), sweeps)
    return Fit(float(weights[0]), tuple(field.weights for field in fields), sweeps, converged)


def _default_tolerance(rows: int) -> float:
    """Tighter for few rows, where held-out loss feels the last sweeps most and they cost least."""
    return min(max(rows * 1e-12, 1e-7), 2e-6)


def _descend(
    intercept: FieldState, fields: list[FieldState], weights: Doubles, state: Singles, enough: float, max_sweeps: int
) -> tuple[int, bool]:
    # Coarse fields go first, to take what their finer ones share: that is where the penalty wants it.
    by_size = sorted(fields, key=lambda field: len(field.weights))
    threads = numba.config.NUMBA_NUM_THREADS
    # The pool starts threads only on demand and ends them with the fit, so a later fork is safe.
    with ThreadPoolExecutor(threads) as pool:
        objective = Objective([intercept, *by_size], state, pool, threads)
        objective.refresh_margins()
        nestings = find_nestings(by_size)
        extrapolation = Extrapolation(objective, [intercept, *fields], weights)
        for sweep in range(max_sweeps):
            # Extrapolating before a sweep, never after the last, leaves L1's zeros exact.
            if sweep:
                extrapolation.after_sweep()
            decrease = objective.sweep()
            rebalance(intercept, fields, nestings, state)
            if decrease <= enough:
                return sweep + 1, True
    return max_sweeps, False


def row_state(labels: NDArray[Any], offsets: NDArray[Any] | None, row_weights: NDArray[Any] | None) -> Singles:
    if any(given is not None and np.shape(given) != np.shape(labels) for given in (offsets, row_weights)):
        raise ValueError("offsets and row weights need one value for each label")
    state = np.empty((3, len(labels)), np.float32)
    state[0], state[1], state[2] = 0 if offsets is None else offsets, labels, 1 if row_weights is None else row_weights
    if not np.isfinite(state).all() or state[1:].min(initial=0) < 0:
        raise ValueError("labels, offsets and row weights must be finite, and only offsets may be negative")
    return state


def best_constant(state: Singles, over_shards: SumOverShards = one_shard) -> tuple[float, float, float]:
    """The intercept for half a row more of each class, the positives' weight and the total weight."""
    total, positives, offsets = totals(over_shards, state[2], state[1] * state[2], state[0] * state[2])
    positives, mean_offset = min(positives, total), offsets / total if total else 0.0
    return math.log((positives + 0.5) / (total - positives + 0.5)) - mean_offset, positives, total


def _fields(design: Design, rows: int, weights: Doubles, l2: Penalty, l1: Penalty) -> list[FieldState]:
    """The intercept and the design's fields, each holding its own slice of `weights`."""
    if design.lists:
        raise ValueError("only the joint fit takes list fields")
    if design.names and design.rows != rows:
        raise ValueError(f"the design has {design.rows} rows but there are {rows} labels")
    penalties = np.array([np.broadcast_to(penalty, len(design.names)) for penalty in (l2, l1)], np.float64)
    if not (np.isfinite(penalties) & (penalties >= 0)).all():
        raise ValueError("penalties must be finite and not negative")
    columns = [checked_codes("intercept", np.zeros(rows, np.uint8), 1)]
    columns += map(checked_codes, design.names, design.columns, design.sizes)
    slices = np.split(weights, np.cumsum([1, *design.sizes])[:-1])
    return list(map(FieldState, columns, slices, [0.0, *penalties[0].tolist()], [0.0, *penalties[1].tolist()]))


def checked_codes(name: str, codes: Codes, size: int) -> Codes:
    """Codes that are safe as indices. Always unsigned and read-only, so numba meets no second type to compile."""
    if len(codes) and (codes.max() >= size or (codes.dtype.kind == "i" and codes.min() < 0)):
        raise ValueError(f"field {name!r} has codes outside 0 to {size - 1}")
    narrowed = narrow(codes, size)
    checked: Codes = narrowed.view(f"u{narrowed.itemsize}")
    checked.flags.writeable = False
    return checked
