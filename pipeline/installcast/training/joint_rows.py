"""Rows in the joint fit's columns: fitting them, scoring them, and finding the columns that do nothing."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from installcast.datasets import Examples
from installcast.metrics import row_losses, sigmoid
from installcast.model import Cross
from installcast.schema.mapped import mapped
from installcast.solver import Design, Posterior
from installcast.training.joint_design import Column
from installcast.training.recalibration import mean_shift
from installcast.training.shards import fit_on_shards

WARM_SWEEPS, FACTOR_SWEEPS = 6, 12
LEAST_GAIN = 2e-4  # the share of the tuning rows' log loss that an optional part must save
_NEGLIGIBLE = 0.01  # the standard deviation of a term's part in the log odds
_LEAST_EVIDENCE = 4.0  # for a history or a count, of which a wide log has many that chance alone would fill


@dataclass(frozen=True)
class Fitted:
    columns: Sequence[Column]
    posterior: Posterior


class Rows:
    """Examples with their columns, and the prior's margins that a fit adds to."""

    def __init__(self, examples: Examples, design: Design, margins: NDArray[np.float64]) -> None:
        self.examples, self.design, self.margins, self.targets = examples, design, margins, examples.targets()

    def fit(self, columns: Sequence[Column], start: Posterior | None, sweeps: int, tolerance: float = 0) -> Fitted:
        """The fields that have vectors in `start` have factors."""
        request, ad, rank = (list(start.request), list(start.ad), start.rank) if start else ([], [], 0)
        return self._fit(columns, start, sweeps, request, ad, rank, tolerance)

    def add_factors(self, fitted: Fitted, request: Sequence[str], ad: Sequence[str], rank: int) -> Fitted:
        return self._fit(fitted.columns, fitted.posterior, FACTOR_SWEEPS, request, ad, rank)

    def only(self, columns: Sequence[Column], fitted: Fitted) -> Fitted:
        """Fitted again with those columns alone, and no factors."""
        return self.fit(columns, replace(fitted.posterior, request={}, ad={}), WARM_SWEEPS)

    def _fit(
        self,
        columns: Sequence[Column],
        start: Posterior | None,
        sweeps: int,
        request: Sequence[str],
        ad: Sequence[str],
        rank: int,
        tolerance: float = 0,
    ) -> Fitted:
        posterior = fit_on_shards(
            self.design.select(column.name for column in columns),
            self.targets.labels,
            request=request,
            ad=ad,
            rank=rank,
            offsets=mapped(self.margins + self.targets.offsets),
            row_weights=self.targets.weights,
            start=start,
            sweeps=sweeps,
            tolerance=tolerance,
        )
        if self.examples.sampled:  # the fit is calibrated on the sample, in which positives count for more
            shift = mean_shift(self.margins + posterior.left_out, self.examples)
            posterior = replace(posterior, shift=posterior.shift + shift, left_out=mapped(posterior.left_out + shift))
        return Fitted(columns, posterior)

    def loss(self, fitted: Fitted) -> float:
        return float(self._losses(fitted).sum())

    def error(self, first: Fitted, second: Fitted) -> float:
        """The standard error of the difference between two fits' losses."""
        return math.sqrt(np.square(self._losses(first) - self._losses(second)).sum())

    def _losses(self, fitted: Fitted) -> NDArray[np.float64]:
        return self.losses(fitted.posterior.log_odds(self.design))

    def losses(self, log_odds: NDArray[np.float64]) -> NDArray[np.float64]:
        """Each row's part of the log loss."""
        scores, weights = sigmoid(self.margins + log_odds), self.examples.weights
        return np.asarray(row_losses(self.examples.labels, scores) * weights / weights.sum())

    def spreads(self, fitted: Fitted, columns: Iterable[Column]) -> dict[Column, float]:
        """The standard deviation of each column's part in the log odds, with rows weighted by their curvature."""
        scores, spreads = sigmoid(self.margins + fitted.posterior.left_out), {}
        weights = self.examples.weights * scores * (1 - scores) + 1e-30
        weights /= weights.sum()
        for column in columns:
            part = self.design.lookup(column.name, fitted.posterior.weights[column.name].means)
            spreads[column] = math.sqrt((weights * np.square(part - (weights * part).sum())).sum())
        return spreads

    def pruned(self, fitted: Fitted, given: Sequence[Cross]) -> Fitted:
        """Without the optional columns that add next to nothing. A term stays while anything else needs it."""
        posterior, kept = fitted.posterior, set(map(Column, given))
        spreads = self.spreads(fitted, (column for column in fitted.columns if column not in kept))
        kept |= {column for column, spread in spreads.items() if spread > _NEGLIGIBLE}
        kept -= {
            each for each in kept if each.part != "weights" and posterior.weights[each.name].evidence < _LEAST_EVIDENCE
        }
        kept |= {Column(each.fields) for each in kept} | {Column((name,)) for name in posterior.request}
        columns = [column for column in fitted.columns if column in kept]
        return Fitted(
            columns, replace(posterior, weights={each.name: posterior.weights[each.name] for each in columns})
        )
