"""What the joint fit gives: a mean and a variance for every weight and every entry of a vector."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from installcast.solver.design import Design
from installcast.solver.kernels import Doubles, Singles


@dataclass(frozen=True)
class Estimate:
    """One field's numbers, with the penalty that is their prior's precision.

    Weights have shape (codes,) and a penalty of shape (). Vectors have shape (codes, rank) and a penalty of shape
    (rank,). A code that no row has keeps its prior: a mean of 0 and a variance of 1 / penalty.
    """

    means: Doubles
    variances: Doubles
    penalty: Doubles

    @property
    def evidence(self) -> float:
        """The log of how much likelier the rows are with these numbers than with zeros, all others held still."""
        terms = np.square(self.means) / self.variances + np.log(self.penalty * self.variances)
        return float(terms[self.means != 0].sum() / 2)

    def take(self, codes: NDArray[Any]) -> "Estimate":
        """The same numbers under new codes, given the earlier code of each."""
        return Estimate(self.means[codes], self.variances[codes], self.penalty)


@dataclass(frozen=True)
class Posterior:
    """`margin = intercept + sum_f weights_f[code_f] + (sum_f request_f[code_f]) . (sum_f ad_f[code_f])`.

    The sigmoid of a mean margin is too sure of itself. `scale` and `shift` correct that for all rows alike, so they
    can be folded into stored weights, and scoring needs no variances.
    """

    intercept: float
    weights: Mapping[str, Estimate]
    request: Mapping[str, Estimate]
    ad: Mapping[str, Estimate]
    scale: float = 1.0
    shift: float = 0.0
    # For each row of the fit, about the log odds that it would have been given had it been left out.
    left_out: Doubles = field(default_factory=lambda: np.zeros(0))
    row_margins: Singles = field(default_factory=lambda: np.zeros(0, np.float32))  # `margins` of those rows

    @property
    def rank(self) -> int:
        return next((len(estimate.penalty) for estimate in self.ad.values()), 0)

    def log_odds(self, design: Design) -> Doubles:
        """The prediction, of shape (design.rows,), to which any offsets are added."""
        return self.scale * self.margins(design) + self.shift

    def margins(self, design: Design) -> Doubles:
        """The margins' means, of shape (design.rows,)."""
        margins = self.intercept + _means(self.weights, design)
        if self.rank:
            margins += (_means(self.request, design) * _means(self.ad, design)).sum(axis=1)
        return margins

    def variances(self, design: Design) -> Doubles:
        """The margins' variances, of shape (design.rows,), with all numbers taken as independent."""
        variances = _variances(self.weights, design)
        if self.rank:
            request, ad = _variances(self.request, design), _variances(self.ad, design)
            products = (_means(self.request, design) ** 2 + request) * ad + request * _means(self.ad, design) ** 2
            variances += products.sum(axis=1)
        return variances


def _means(estimates: Mapping[str, Estimate], design: Design) -> Doubles:
    parts = (design.lookup(name, estimate.means) for name, estimate in estimates.items())
    return sum(parts, next(parts, np.zeros(design.rows)))


def _variances(estimates: Mapping[str, Estimate], design: Design) -> Doubles:
    parts = (design.lookup(name, estimate.variances, power=2) for name, estimate in estimates.items())
    return sum(parts, next(parts, np.zeros(design.rows)))
