"""How far each value's newest rows depart from a fit that weighted all rows alike.

A row has a recency weight x, which is 1 now and falls with age. A value's weight moves towards the one that its rows
would give it if weighted by x. That move is estimated as a slope of the log odds on x, under a penalty that each field
learns. So a row is only compared with others of its value, and a rare value keeps the weight that all its rows gave it.
Weighting the rows' losses would take most of those rows away.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from installcast.schema.mapped import release_pages
from installcast.solver.design import Design
from installcast.solver.kernels import Doubles, kernel

_PENALTIES = np.logspace(-0.5, 3.5, 17)  # of a field's slopes, among which the evidence chooses
_LEAST_EVIDENCE = 3.0  # the log of how much likelier the rows must be with a field's slopes than without
_LARGEST_STEP = 1.5
_SWEEPS = 2


@dataclass(frozen=True)
class RecencyFit:
    """`margins` are the rows' log odds under the flat fit, and `penalties` those of its fields. No field is a list."""

    design: Design
    penalties: Mapping[str, float]
    margins: Doubles
    labels: Doubles
    row_weights: Doubles

    def changing(self, recency: Doubles) -> list[str]:
        """The fields that show a change beyond chance and beyond that of the ones before them, the clearest first."""
        slopes = _Slopes(self, recency)
        evidence = {name: slopes.sums(name).best_penalty(0)[1] for name in self.design.names}
        ranked = sorted(
            (name for name in evidence if evidence[name] > _LEAST_EVIDENCE), key=lambda name: -evidence[name]
        )
        return [name for name in ranked if slopes.step(name)]

    def changes(self, names: Sequence[str], recency: Doubles) -> dict[str, Doubles]:
        """What to add to the weights of those fields."""
        slopes = _Slopes(self, recency)
        flat = {name: slopes.sums(name) for name in names}
        for name in (*names,) * _SWEEPS:
            slopes.step(name, flat[name].residual)
        # Not at x = 1, which would carry a trend on, and overshoot a change that is over.
        moved = slopes.slopes.items()
        return {name: slopes.levels[name] + each * flat[name].weighted_recency for name, each in moved}


class _Sums:
    """By code. The slope's derivatives are those of the log likelihood with the code's mean score held still."""

    def __init__(self, sums: Doubles) -> None:
        self.residual, moment, self.curvature, first, second = sums.T
        self.mean_recency = first / (self.curvature + 1e-30)
        self.weighted_recency = second / (first + 1e-30)  # the mean over rows that are weighted by it
        self.slope_gradient = moment - self.mean_recency * self.residual
        self.slope_curvature = np.maximum(second - self.mean_recency * first, 0)

    def best_penalty(self, slopes: Doubles | float) -> tuple[float, float]:
        """The likeliest precision of a normal prior on the slopes, which now stand at `slopes`, and its evidence."""
        curvatures = self.slope_curvature
        squares = np.square(self.slope_gradient + curvatures * slopes)
        evidence = [(squares / (curvatures + each) - np.log1p(curvatures / each)).sum() / 2 for each in _PENALTIES]
        return float(_PENALTIES[np.argmax(evidence)]), float(max(evidence))


class _Slopes:
    """`margin = flat margin + sum_f (levels_f[code_f] + slopes_f[code_f] * x)`."""

    def __init__(self, fit: RecencyFit, recency: Doubles) -> None:
        self._fit, self._recency = fit, recency
        self._margins, self._scores = fit.margins.copy(), expit(fit.margins)
        self.slopes: dict[str, Doubles] = {}
        self.levels: dict[str, Doubles] = {}

    def sums(self, name: str) -> _Sums:
        fit, sums = self._fit, np.zeros((self._fit.design.size(name), 5))
        codes = fit.design.column(name).astype(np.uint32)
        _sum_by_code(sums, codes, self._scores, fit.labels, fit.row_weights, self._recency)
        release_pages()
        return _Sums(sums)

    def step(self, name: str, flat_residual: Doubles | None = None) -> bool:
        """Take a Newton step, unless the field shows no change. Its levels keep the residuals at `flat_residual`."""
        sums, slopes = self.sums(name), self.slopes.get(name, 0.0)
        penalty, evidence = sums.best_penalty(slopes)
        if evidence <= _LEAST_EVIDENCE and name not in self.slopes:
            return False
        step = (sums.slope_gradient - penalty * slopes) / (sums.slope_curvature + penalty)
        step = np.clip(step, -_LARGEST_STEP, _LARGEST_STEP)
        level = -step * sums.mean_recency
        if flat_residual is not None:
            level += (sums.residual - flat_residual) / (sums.curvature + self._fit.penalties[name])
        self.slopes[name], self.levels[name] = slopes + step, self.levels.get(name, 0.0) + level
        codes = self._fit.design.column(name).astype(np.intp)
        self._margins += step.take(codes) * self._recency
        self._margins += level.take(codes)
        expit(self._margins, out=self._scores)
        return True


@kernel
def _sum_by_code(
    sums: Doubles, codes: NDArray[np.uint32], scores: Doubles, labels: Doubles, row_weights: Doubles, recency: Doubles
) -> None:
    """`sums` has shape (codes, 5): the residuals times 1 and x, and the curvatures times 1, x and its square."""
    for row in range(len(codes)):
        code, score, x = codes[row], scores[row], recency[row]
        residual, curvature = row_weights[row] * (labels[row] - score), row_weights[row] * score * (1 - score)
        sums[code, 0] += residual
        sums[code, 1] += residual * x
        sums[code, 2] += curvature
        sums[code, 3] += curvature * x
        sums[code, 4] += curvature * x * x
