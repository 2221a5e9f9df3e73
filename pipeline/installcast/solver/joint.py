"""The joint fit of weights and factors, with a variance beside each number and penalties learnt from the rows."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from installcast.schema.mapped import mapped
from installcast.solver.design import Design
from installcast.solver.factors import Factors
from installcast.solver.field_steps import CodeColumn, ListColumn, column
from installcast.solver.kernels import LARGEST_STEP, Doubles, Singles, kernel
from installcast.solver.moderation import Rows
from installcast.solver.newton import best_constant, row_state
from installcast.solver.posterior import Estimate, Posterior
from installcast.solver.shards import SumOverShards, one_shard, totals

# Below the smallest, a rare value has so large a variance that its mean says little of its rate.
_SMALLEST_PENALTY, _LARGEST_PENALTY = 0.5, 1e5
_FIRST_PENALTY = 10.0
# A penalty is learnt as if its field had this many more weights, so that chance cannot shut a small field off.
_PRIOR_WEIGHTS, _PRIOR_PENALTY = 1.0, 100.0
_LARGEST_FIRST_VARIANCE = 8.0  # Of a margin, so that each of many terms starts under a larger penalty.
_FIRST_SIDE_VARIANCE = 1 / 3  # Of a side's sum in one factor, by its penalties.
_FIRST_SIDE_SPREAD = 0.1  # Of the same sum, in the random start.
# Random vectors explain nothing yet, and their full variances would shrink them to 0 before they could.
_WARM_UP_SWEEPS = 4


def fit_joint(
    design: Design,
    labels: NDArray[Any],
    *,
    request: Sequence[str] = (),
    ad: Sequence[str] = (),
    rank: int = 12,
    offsets: NDArray[Any] | None = None,
    row_weights: NDArray[Any] | None = None,
    start: Posterior | None = None,
    sweeps: int = 30,
    tolerance: float = 0,
    over_shards: SumOverShards = one_shard,
) -> Posterior:
    """Fit `margin = offset + intercept + sum_f w_f[code_f] + (sum_f r_f[code_f]) . (sum_f a_f[code_f])`.

    Every field of the design has weights w, and a cross is a field like any other. The fields in `request` and `ad`
    also have vectors r and a, of up to `rank` factors. Each field's weights, and each factor of its vectors, have a
    normal prior whose precision is a penalty that the fit learns. Labels, offsets and row weights have shape (rows,).
    A label may exceed 1, and only the ratios of the row weights matter. Where negatives were sampled, give the
    offset `-log(rate)` and no weight: a few heavy rows are taken for real effects.

    A sweep takes one Newton step in each field and factor, on the loss in `moderation`, and updates the penalties.
    The result depends on nothing but the arguments. From `start` the fit takes the weights of the fields that it has,
    and its factors if it has any; they must be in the design's codes. It ends early after a sweep whose moves
    are worth less than `tolerance` times the log loss of a constant.

    With `over_shards`, the rows are one shard's. Every shard makes this call, and gets the same weights and factors.
    """
    state = row_state(labels, offsets, row_weights)
    _check(design, len(labels), {*request, *ad}, rank, sweeps)
    level, positives, total = best_constant(state, over_shards)
    if not (0 < positives < total and design.fields):
        constant = np.full(len(labels), level)
        return Posterior(level, _first_weights(design, {}), {}, {}, 1.0, 0.0, constant, constant.astype(np.float32))
    _normalise_weights(state, positives / total, over_shards)

    first = _first_posterior(design, level, (request, ad), rank if request and ad else 0, start)
    terms = {
        name: _Weights(column(design, name, over_shards), first.weights[name])
        for name in sorted(design.fields, key=design.size)
    }
    factors = Factors(design, first.request, first.ad, over_shards) if first.rank else None
    warm_up = 0 if start and start.rank else _WARM_UP_SWEEPS
    intercept, row_offsets, rows = first.intercept, mapped(state[0].copy()), Rows(state, over_shards)
    rows.margins += intercept
    variances = np.zeros_like(rows.margins)
    parts: list[_Weights | Factors] = [*terms.values(), *([factors] if factors else [])]
    for part in parts:
        part.add_to(rows.margins, variances)
    for _ in range(4 if start else 0):  # A margin and its row's pull on it are found from each other.
        rows.moderate(variances)

    rate = positives / total
    least_move = -tolerance * (rate * math.log(rate) + (1 - rate) * math.log1p(-rate)) * rows.totals(state[2])[0]
    for sweep in range(sweeps):
        before = mapped(rows.margins.copy()) if tolerance else rows.margins
        gradient, curvature = rows.totals(*rows.derivatives())
        step = min(max(-gradient / (curvature + 1e-30), -LARGEST_STEP), LARGEST_STEP)
        intercept += step
        rows.margins += step
        variances.fill(0)
        for term in terms.values():
            term.step(rows, variances)
        if factors:
            factors.step(rows, variances, sweep / warm_up if sweep < warm_up else 1.0)
            if sweep >= warm_up:
                factors.learn_penalties()
        rows.moderate(variances)
        if tolerance and rows.totals(rows.derivatives()[1] * np.square(rows.margins - before))[0] / 2 < least_move:
            break

    weights = {name: terms[name].estimate for name in design.fields}
    sides = (factors.request.estimates(), factors.ad.estimates()) if factors else ({}, {})
    del parts, factors  # their groups take as much memory as the rest
    scale, shift = rows.calibration(variances, row_offsets, level)
    left_out = scale * (rows.left_out_margins(variances) - row_offsets).astype(np.float64) + shift
    return Posterior(intercept, weights, *sides, scale, shift, mapped(left_out), mapped(rows.margins - row_offsets))


def _check(design: Design, labels: int, factored: set[str], rank: int, sweeps: int) -> None:
    if design.fields and design.rows != labels:
        raise ValueError(f"the design has {design.rows} rows but there are {labels} labels")
    if missing := factored - set(design.fields):
        raise ValueError(f"the design lacks the fields {sorted(missing)}, which are to have factors")
    if rank < 0 or sweeps < 1:
        raise ValueError("the rank must not be negative, and a fit needs at least one sweep")


class _Weights:
    def __init__(self, codes: CodeColumn | ListColumn, start: Estimate) -> None:
        self._column = codes
        self.estimate = Estimate(start.means.astype(np.float64), start.variances, start.penalty)

    def add_to(self, margins: Singles, variances: Singles) -> None:
        self._column.add(margins, variances, self.estimate.means.astype(np.float32), self.estimate.variances)

    def step(self, rows: Rows, row_variances: Singles) -> None:
        """Take one Newton step, then MacKay's update: the well-determined weights' count over their sum of squares."""
        means, penalty = self.estimate.means, float(self.estimate.penalty)
        gradients, curvatures = rows.derivatives()
        steps, variances = self._column.step(gradients, curvatures, means, penalty)
        self._column.add(rows.margins, row_variances, steps, variances)
        determined, squares = _determined_and_squares(means, variances, penalty, rows.typical_curvature)
        learnt = (determined + _PRIOR_WEIGHTS) / (squares + _PRIOR_WEIGHTS / _PRIOR_PENALTY)
        self.estimate = Estimate(means, variances, np.array(min(max(learnt, _SMALLEST_PENALTY), _LARGEST_PENALTY)))


@kernel
def _determined_and_squares(means: Doubles, variances: Doubles, penalty: float, typical: float) -> tuple[float, float]:
    determined = squares = 0.0
    for code in range(len(means)):
        # A row's curvature is already lowered by this weight's own variance, which the second factor undoes.
        # Without it, the penalty of a field whose values occur once would fall without end.
        determined += (1 - penalty * variances[code]) * (1 + typical * variances[code])
        squares += means[code] * means[code]
    return determined, squares


def _normalise_weights(state: Singles, rate: float, over_shards: SumOverShards) -> None:
    """Scale the row weights so that, at the constant `rate`, the gradient's variance equals the curvature.

    Unweighted rows meet this already, and the penalties' update relies on it. Without it, weights below 1 would make
    every effect look like noise, and weights above 1 would make noise look like an effect.
    """
    _, labels, row_weights = state
    total, squares = totals(over_shards, row_weights, np.square(row_weights * (labels - rate), dtype=np.float64))
    row_weights *= np.float64(rate * (1 - rate) * total / squares if squares else 1)


def _first_posterior(
    design: Design, level: float, sides: Sequence[Sequence[str]], rank: int, start: Posterior | None
) -> Posterior:
    start = start or Posterior(level, {}, {}, {})
    random = np.random.default_rng(0)
    vectors = []
    for names, earlier in zip(sides, (start.request, start.ad), strict=True):
        side = {}
        for name in names if rank else ():
            shape = design.size(name), start.rank or rank
            means = np.zeros(shape) if earlier else random.normal(0, _FIRST_SIDE_SPREAD / math.sqrt(len(names)), shape)
            fresh = Estimate(means, np.zeros(shape), np.full(shape[1], len(names) / _FIRST_SIDE_VARIANCE))
            side[name] = _earlier_or(fresh, earlier, name)
        vectors.append(side)
    return Posterior(start.intercept, _first_weights(design, start.weights), vectors[0], vectors[1])


def _first_weights(design: Design, earlier: Mapping[str, Estimate]) -> dict[str, Estimate]:
    penalty = np.array(max(_FIRST_PENALTY, len(design.fields) / _LARGEST_FIRST_VARIANCE))
    return {
        name: _earlier_or(Estimate(np.zeros(design.size(name)), np.zeros(design.size(name)), penalty), earlier, name)
        for name in design.fields
    }


def _earlier_or(fresh: Estimate, earlier: Mapping[str, Estimate], name: str) -> Estimate:
    estimate = earlier.get(name, fresh)
    if not estimate.means.shape == estimate.variances.shape == fresh.means.shape:
        raise ValueError(f"a warm start needs one entry for each code of field {name!r}")
    return estimate
