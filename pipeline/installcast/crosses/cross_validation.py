"""A growing model's frozen scores, and what one more cross would gain on users whom it has not seen."""

import math
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from installcast.crosses.screening import L2_GRID
from installcast.crosses.search_data import TOLERANCE, SearchData, cross_codes, cross_name
from installcast.datasets.split import TUNE_FOLD
from installcast.metrics import Interval, row_losses, sigmoid
from installcast.metrics.scores import Floats
from installcast.model import Cross, CrossEncoder
from installcast.solver import Design, Fit, fit

# With fewer of the rarer outcome than this among the tuning users, training users take turns at being held out too.
_ENOUGH_OUTCOMES = 10_000
_MOST_ROWS_IN_ALL_FOLDS = 3_000_000
_LARGEST_WEIGHT = 2.0  # one Newton step overshoots where an outcome is rare
_Z_95, _Z_UNDERFITTED = 1.96, 2.0


@dataclass(frozen=True)
class CrossFit:
    """A cross fitted on the frozen scores. Its arrays cover the held-out rows of all folds."""

    pair: Cross
    encoder: CrossEncoder
    codes: NDArray[Any]  # of all rows
    l2: float
    rows: NDArray[np.intp]
    users: NDArray[np.intp]
    losses: Floats  # without the cross
    gains: Floats
    slopes: Floats  # the gain to first order, whose mean is zero if the cross is only noise
    overlap: float  # folds learn from each other's rows, which adds this share to a sum's variance

    @cached_property
    def total_gain(self) -> float:
        return float(self.gains.sum())

    @property
    def z(self) -> float:
        """How many standard errors, counted by user, the cross is from being of no use."""
        variance = np.square(np.bincount(self.users, self.slopes)).sum() * (1 + self.overlap)
        return float(self.slopes.sum() / math.sqrt(variance)) if variance else 0.0

    @property
    def gain(self) -> Interval:
        """As a share of the log loss."""
        total = float(self.losses.sum())
        share = self.total_gain / total
        variance = np.square(np.bincount(self.users, self.gains - share * self.losses)).sum() * (1 + self.overlap)
        reach = _Z_95 * math.sqrt(variance) / total
        return Interval(share, share - reach, share + reach)

    def on_rows(self, chosen: NDArray[np.bool_]) -> "CrossFit":
        """The same fit, judged on some of the rows."""
        kept = chosen[self.rows]
        arrays = {name: getattr(self, name)[kept] for name in ("rows", "users", "losses", "gains", "slopes")}
        return replace(self, overlap=self.overlap * float(chosen.mean()), **arrays)


class CrossValidation:
    """The model, once for each fold of the users that is held out, the tuning users first."""

    def __init__(self, data: SearchData) -> None:
        self._data, baseline = data, data.baseline
        tuning = data.labels[~data.is_training] > 0
        wanted = math.ceil(_ENOUGH_OUTCOMES / min(tuning.sum(), (~tuning).sum()))
        folds = max(min(wanted, _MOST_ROWS_IN_ALL_FOLDS // len(data), TUNE_FOLD + 1), 1)
        self._held_out = [np.flatnonzero(data.fold == TUNE_FOLD - fold) for fold in range(folds)]
        self._rows = np.concatenate(self._held_out)
        self._users = np.unique(data.users[self._rows], return_inverse=True)[1]
        self._design, self._l2, self._fits = baseline.design, tuple(baseline.l2), [baseline.fit] * folds
        self._refit()
        self._weaken_penalties()

    @property
    def margins(self) -> Floats:
        """Of the model that the training users taught."""
        return self._margins[0]

    def fit_cross(self, pair: Cross) -> CrossFit:
        """One Newton step for each of the cross's weights, with the penalty that suits the held-out rows."""
        data = self._data
        encoder, codes = cross_codes(data.design, pair)
        sums = np.array([self._cell_sums(fold, codes, encoder.size) for fold in range(len(self._fits))])
        sums[:, :, 0] = 0  # pairs of values seen once
        learnt_g, learnt_h, held_g, held_h = sums.transpose(1, 0, 2)

        def weights_at(l2: float) -> Floats:
            return np.asarray(np.clip(learnt_g / (learnt_h + l2), -_LARGEST_WEIGHT, _LARGEST_WEIGHT))

        def rough_gain(l2: float) -> float:
            weights = weights_at(l2)
            return float(np.sum(weights * (held_g - weights * held_h / 2)))

        l2 = max(L2_GRID.tolist(), key=rough_gain)
        steps = np.concatenate(
            [weights[codes[rows]] for weights, rows in zip(weights_at(l2), self._held_out, strict=True)]
        )
        gains, slopes = self._losses - self._held_out_losses(steps), steps * self._held_out_residuals
        overlap = (len(self._fits) - 1) / TUNE_FOLD
        return CrossFit(pair, encoder, codes, l2, self._rows, self._users, self._losses, gains, slopes, overlap)

    def plus(self, cross: CrossFit) -> Self:
        """All weights are fitted again. Otherwise any later cross would gain by mending the fields' own effects."""
        design = self._design + Design((cross_name(cross.pair),), (cross.codes,), (cross.encoder.size,))
        starts = [replace(each, weights=(*each.weights, np.zeros(cross.encoder.size))) for each in self._fits]
        return self._changed(design, (*self._l2, cross.l2), starts)

    def minus(self, pair: Cross) -> Self:
        at = self._design.names.index(cross_name(pair))
        design = self._design.select(name for name in self._design.names if name != cross_name(pair))
        starts = [replace(each, weights=each.weights[:at] + each.weights[at + 1 :]) for each in self._fits]
        return self._changed(design, self._l2[:at] + self._l2[at + 1 :], starts)

    def weights(self, pair: Cross) -> Floats:
        return self._fits[0].weights[self._design.names.index(cross_name(pair))]

    def _weaken_penalties(self) -> None:
        """Weaken the penalty of each field that would gain from being fitted again. Any cross with it would, too."""
        l2 = dict(zip(self._design.names, self._l2, strict=True))
        for name in self._data.varying:
            again = self.fit_cross((name, name))
            if again.total_gain > 0 and again.z > _Z_UNDERFITTED:
                l2[name] = 1 / (1 / l2[name] + 1 / again.l2)  # the variances of two priors add
        if tuple(l2.values()) != self._l2:
            self._l2 = tuple(l2.values())
            self._refit()

    def _changed(self, design: Design, l2: tuple[float, ...], starts: list[Fit]) -> Self:
        changed = copy(self)
        changed._design, changed._l2, changed._fits = design, l2, starts
        changed._refit()
        return changed

    def _refit(self) -> None:
        self._fits = [self._fit(rows, start) for rows, start in zip(self._held_out, self._fits, strict=True)]
        self._margins = [fitted.margins(self._design) for fitted in self._fits]
        self._derivatives = [self._data.derivatives(margins) for margins in self._margins]
        self._held_out_margins = self._gather(self._margins)
        self._held_out_residuals = self._gather([residuals for residuals, _ in self._derivatives])
        self._losses = self._held_out_losses(0.0)

    def _fit(self, held_out: NDArray[np.intp], start: Fit) -> Fit:
        weights = self._data.weights.copy()
        weights[held_out] = 0
        return fit(self._design, self._data.labels, l2=self._l2, row_weights=weights, start=start, tolerance=TOLERANCE)

    def _cell_sums(self, fold: int, codes: NDArray[Any], size: int) -> list[NDArray[Any]]:
        """Each cell's residual and curvature over the fold's learning rows, and then over its held-out rows."""
        rows = self._held_out[fold]
        held = [np.bincount(codes[rows], values[rows], size) for values in self._derivatives[fold]]
        whole = [np.bincount(codes, values, size) for values in self._derivatives[fold]]
        return [whole[0] - held[0], whole[1] - held[1], *held]

    def _gather(self, by_fold: list[Floats]) -> Floats:
        return np.concatenate([values[rows] for values, rows in zip(by_fold, self._held_out, strict=True)])

    def _held_out_losses(self, steps: Floats | float) -> Floats:
        labels, weights = self._data.labels[self._rows], self._data.weights[self._rows]
        return weights * row_losses(labels, sigmoid(self._held_out_margins + steps))
