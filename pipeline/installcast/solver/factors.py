"""The factors of the joint fit: a vector for each code, summed over the request's fields and over the ad's.

With one side's sum held still, a field of the other side has a multiplier on each row, so it takes the same Newton step
as a field of weights. Rows with the same codes on a side form a group, which is summed once.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from installcast.schema.mapped import mapped, mapped_zeros, release_pages
from installcast.solver.design import Design
from installcast.solver.field_steps import column
from installcast.solver.kernels import Doubles, Singles, add_pair, kernel
from installcast.solver.moderation import Rows
from installcast.solver.posterior import Estimate
from installcast.solver.shards import SumOverShards

Groups = NDArray[np.uint32]

# A factor whose term in the margin has a smaller mean square than this is dropped.
_NEGLIGIBLE = 1e-6
_ROWS_GROUPED_TOGETHER = 2_000_000  # which bounds the hash table


class Factors:
    def __init__(
        self, design: Design, request: Mapping[str, Estimate], ad: Mapping[str, Estimate], over_shards: SumOverShards
    ) -> None:
        self.request, self.ad = _Side(design, request, over_shards), _Side(design, ad, over_shards)

    def add_to(self, margins: Singles, variances: Singles) -> None:
        """Add the products' means and variances to the rows'."""
        for request, ad in zip(self.request.moments, self.ad.moments, strict=True):
            _move(margins, self.request.groups, request[:, 0].copy(), self.ad.groups, ad)
            _add_variances(variances, self.request.groups, request, self.ad.groups, ad)
            release_pages()

    def step(self, rows: Rows, variances: Singles, variance_share: float) -> None:
        """Move each factor's two sides in turn, and add the products' variances to the rows' `variances`."""
        request, ad = self.request, self.ad
        for factor in range(len(ad.moments)):
            request.step(factor, ad, rows, variance_share)
            ad.step(factor, request, rows, variance_share)
            _add_variances(variances, request.groups, request.moments[factor], ad.groups, ad.moments[factor])

    def learn_penalties(self) -> None:
        """Update the penalties, and drop the factors that they have shrunk away."""
        kept = np.flatnonzero(self.request.mean_squares() * self.ad.mean_squares() > _NEGLIGIBLE)
        for side in (self.request, self.ad):
            side.keep(kept)
            side.learn_penalties()


class _Side:
    """Each factor's `moments` have shape (groups, 2): the mean and the variance of each group's sum.

    A field's means and variances have shape (rank, codes), and the penalties have shape (fields, rank).
    """

    def __init__(self, design: Design, start: Mapping[str, Estimate], over_shards: SumOverShards) -> None:
        self._over_shards = over_shards
        self._names = sorted(start, key=design.size)  # Coarse fields go first, to take what their finer ones share.
        self.groups, examples = _groups(design.select(self._names))
        distinct = design.select(self._names).take(examples)
        self._columns = [column(distinct, name, over_shards) for name in self._names]
        self._means = [start[name].means.T.astype(np.float64, order="C") for name in self._names]
        self._variances = [start[name].variances.T.astype(np.float64, order="C") for name in self._names]
        self._penalties = np.array([start[name].penalty for name in self._names], np.float64)
        self._shares = mapped(np.bincount(self.groups) / over_shards(np.array([float(design.rows)])))
        self.moments = [mapped_zeros((len(examples), 2), np.float32) for _ in range(self._penalties.shape[1])]
        for factor, moments in enumerate(self.moments):
            sums = np.zeros((2, len(examples)), np.float32)
            for codes, means, variances in zip(self._columns, self._means, self._variances, strict=True):
                codes.add(sums[0], sums[1], means[factor].astype(np.float32), variances[factor])
            moments[:, 0], moments[:, 1] = sums

    def step(self, factor: int, other: "_Side", rows: Rows, variance_share: float) -> None:
        """Take one Newton step in each code's entry for `factor`, and pass on a share of the new variances."""
        moments, others = self.moments[factor], (other.groups, other.moments[factor])
        sums = np.zeros((len(moments), 2))
        sum_by_group(sums, self.groups, moments, *others, *rows.derivatives())
        gradients, curvatures = np.ascontiguousarray(sums.T, np.float32)
        del sums
        moves, variances = np.zeros((2, len(moments)), np.float32)
        for field, codes in enumerate(self._columns):
            means, penalty = self._means[field][factor], self._penalties[field, factor]
            steps, own = codes.step(gradients + curvatures * moves, curvatures, means, penalty)
            codes.add(moves, variances, steps, own)
            self._variances[field][factor] = own
        _move(rows.margins, self.groups, moves, *others)
        moments[:, 0] += moves
        moments[:, 1] = variance_share * variances

    def learn_penalties(self) -> None:
        """The EM update: the number of codes over the sum of their entries' squares and variances."""
        for field, (means, variances) in enumerate(zip(self._means, self._variances, strict=True)):
            self._penalties[field] = 1 / (np.square(means) + variances).mean(axis=1)

    def mean_squares(self) -> Doubles:
        """The mean over rows of the square of the side's sum, for each factor."""
        squares = np.zeros(len(self.moments))
        for factor, moments in enumerate(self.moments):
            squares[factor] = np.einsum("g,g->", np.square(moments[:, 0]), self._shares)
            release_pages()
        return self._over_shards(squares)

    def keep(self, factors: NDArray[np.intp]) -> None:
        self._means = [means[factors] for means in self._means]
        self._variances = [variances[factors] for variances in self._variances]
        self._penalties, self.moments = self._penalties[:, factors], [self.moments[each] for each in factors]

    def estimates(self) -> dict[str, Estimate]:
        """Nothing, once every factor has been dropped."""
        fields = zip(self._names, self._means, self._variances, self._penalties, strict=True)
        return {
            name: Estimate(means.T.copy(), variances.T.copy(), penalty)
            for name, means, variances, penalty in fields
            if len(penalty)
        }


def _groups(design: Design) -> tuple[Groups, NDArray[Any]]:
    """Each row's group, and a row of each group. Rows are told apart by a 64-bit hash of their codes."""
    random = np.random.default_rng(0)
    keys = np.zeros(design.rows, np.uint64)
    for name in design.fields:
        keys *= np.uint64(31)
        keys += design.lookup(name, random.random(design.size(name))).view(np.uint64)
        release_pages()
    groups, count = np.empty(design.rows, np.uint32), 0
    for first in range(0, design.rows, _ROWS_GROUPED_TOGETHER):
        block = slice(first, first + _ROWS_GROUPED_TOGETHER)
        encoded = pa.array(keys[block]).dictionary_encode()
        groups[block], count = encoded.indices.to_numpy() + count, count + len(encoded.dictionary)
    examples = np.empty(count, np.intp)
    examples[groups] = np.arange(design.rows)
    return mapped(groups), examples


@kernel
def sum_by_group(
    sums: Doubles,
    groups: Groups,
    moments: Singles,
    other_groups: Groups,
    other_moments: Singles,
    gradients: Singles,
    curvatures: Singles,
) -> None:
    """Add up the expected loss's derivatives by each group's sum in one factor, with the other side's held still.

    `sums` has shape (groups, 2): gradients and curvatures. Moments have shape (groups, 2): means and variances.
    The loss rises by half the curvature for each unit of the margin's variance, which has `mean ** 2 * other variance`.
    """
    for row in range(len(groups)):
        group, other = groups[row], other_groups[row]
        multiplier, spread = other_moments[other, 0], curvatures[row] * other_moments[other, 1]
        gradient = gradients[row] * multiplier + spread * moments[group, 0]
        add_pair(sums, group, gradient, curvatures[row] * multiplier * multiplier + spread)


@kernel
def _move(margins: Singles, groups: Groups, steps: Singles, other_groups: Groups, other_moments: Singles) -> None:
    for row in range(len(margins)):
        margins[row] += steps[groups[row]] * other_moments[other_groups[row], 0]


@kernel
def _add_variances(
    variances: Singles, groups: Groups, moments: Singles, other_groups: Groups, other_moments: Singles
) -> None:
    for row in range(len(variances)):
        mean, variance = moments[groups[row], 0], moments[groups[row], 1]
        other_mean, other_variance = other_moments[other_groups[row], 0], other_moments[other_groups[row], 1]
        variances[row] += (mean * mean + variance) * other_variance + variance * other_mean * other_mean
