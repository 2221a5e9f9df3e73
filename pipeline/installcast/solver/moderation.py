"""The rows' loss in the joint fit, which allows for each margin's uncertainty and for the row's own pull on it.

A row with a margin of mean m and variance v, and a loss whose gradient is g, would have had the margin `c = m + v g`
had it been left out of the fit. Averaged over that uncertainty, its log odds z solve `z = c - v (sigmoid(z) - 1/2)`.
This is exact for rare outcomes, where the odds are log-normal. The row's loss is the log loss at z, so a weight earns
nothing by fitting its own rows, as in expectation propagation.
"""

from functools import partial

import numpy as np
from numpy import float32

from installcast.solver.kernels import LARGEST_STEP, Singles, kernel, odds, row_derivatives
from installcast.solver.shards import SumOverShards, one_shard, totals

_CALIBRATION_STEPS = 15
_SCALE_PENALTY = 4.0  # It holds the scale near 1 where the margins hardly vary.


class Rows:
    """Within a sweep, `z = slopes * margins + shifts`. All have shape (rows,), and the margins include the offsets."""

    def __init__(self, state: Singles, over_shards: SumOverShards = one_shard) -> None:
        """`state` has shape (3, rows): margins, labels and row weights."""
        self.totals = partial(totals, over_shards)
        self._state, self.margins = state, state[0]
        self._slopes, self._shifts = np.ones_like(self.margins), np.zeros_like(self.margins)
        self.typical_curvature = 0.0  # The mean of the rows' curvatures, weighted by themselves.
        self._derivatives = np.empty_like(self.margins), np.empty_like(self.margins)

    def derivatives(self) -> tuple[Singles, Singles]:
        """Gradients and curvatures by the margins, valid until the next call."""
        _derivatives(self._state, self._slopes, self._shifts, *self._derivatives)
        return self._derivatives

    def left_out_margins(self, variances: Singles) -> Singles:
        return np.asarray(self.margins + variances * self.derivatives()[0])

    def moderate(self, variances: Singles) -> None:
        """Bring z and its slope up to date with the margins and their variances."""
        _moderate(self.margins, self.left_out_margins(variances), variances, self._slopes, self._shifts)
        _, curvatures = self.derivatives()
        squares, total = self.totals(np.square(curvatures), curvatures)
        self.typical_curvature = squares / (total + 1e-30)

    def calibration(self, variances: Singles, offsets: Singles, level: float) -> tuple[float, float]:
        """The scale and shift at which `offset + scale * (c - offset) + shift` has the least log loss.

        Newton's method starts from the constant `level`, and the scale stays between 0 and 2.
        """
        own = self.left_out_margins(variances) - offsets
        gradients, curvatures = self._derivatives
        scale, shift = 0.0, level
        for _ in range(_CALIBRATION_STEPS):
            row_derivatives(offsets + scale * own + shift, self._state[1], self._state[2], gradients, curvatures)
            # About this centre, the scale and the shift have no curvature in common.
            gradient, total, moment = self.totals(gradients, curvatures, curvatures * own)
            total += 1e-30
            centred = own - (centre := moment / total)
            slope, spread = self.totals(gradients * centred, curvatures * centred * centred)
            step = -(slope + _SCALE_PENALTY * (scale - 1)) / (spread + _SCALE_PENALTY)
            step = min(max(step, -scale, -0.25), 2 - scale, 0.25)
            scale += step
            shift += min(max(-gradient / total, -LARGEST_STEP), LARGEST_STEP) - step * centre
        return scale, shift


@kernel
def _derivatives(state: Singles, slopes: Singles, shifts: Singles, gradients: Singles, curvatures: Singles) -> None:
    """Write the derivatives of each row's `weight * (softplus(z) - label * z)` by its margin.

    A label above 1 rewards a margin without limit, and a product of two vectors would outgrow any penalty, so the
    excess fades as `1 - probability ** 8`.
    """
    margins, labels, row_weights = state[0], state[1], state[2]
    for row in range(len(margins)):
        above, below = odds(slopes[row] * margins[row] + shifts[row])
        inverse = float32(1) / (above + below)
        probability, complement = above * inverse, below * inverse
        fourth = (probability * probability) * (probability * probability)
        label = labels[row] - max(labels[row] - float32(1), float32(0)) * fourth * fourth
        weight = row_weights[row] * slopes[row]
        gradients[row] = weight * (probability * (float32(1) - label) - complement * label)
        curvatures[row] = weight * slopes[row] * probability * complement


@kernel
def _moderate(margins: Singles, left_out: Singles, variances: Singles, slopes: Singles, shifts: Singles) -> None:
    """Solve for z by Newton's method, which from 0 cannot overshoot, since the sigmoid is steepest there."""
    shifts[:] = 0
    for _ in range(6):
        for row in range(len(margins)):
            above, below = odds(shifts[row])
            probability = above / (above + below)
            slopes[row] = float32(1) / (float32(1) + variances[row] * probability * (float32(1) - probability))
            shifts[row] -= slopes[row] * (shifts[row] - left_out[row] + variances[row] * (probability - float32(0.5)))
    for row in range(len(margins)):
        shifts[row] -= slopes[row] * margins[row]
