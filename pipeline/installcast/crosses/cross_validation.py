"""A growing model's frozen scores, and what one more cross would gain on rows that it has not seen."""

import math
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from installcast.crosses.screening import L2_GRID
from installcast.crosses.search_data import TOLERANCE, SearchData, cross_codes, cross_name
from installcast.datasets.split import TUNE_FOLD
from installcast.metrics import Interval, row_losses, sigmoid
from installcast.metrics.scores import Floats
from installcast.model import Cross
from installcast.solver import Design, Fit, fit

# With fewer of the rarer outcome than this among the tuning rows, the last training folds are held out too.
_ENOUGH_OUTCOMES = 10_000
_MOST_ROWS_IN_ALL_FOLDS = 3_000_000
_MOST_FOLDS = TUNE_FOLD - 1  # weights learnt from one fold alone add more noise than evidence
_LARGEST_WEIGHT = 2.0  # one Newton step overshoots where an outcome is rare
_GAIN_THAT_MOVES_ALL = 0.01  # as a share of the log loss
_Z_95, _Z_UNDERFITTED = 1.96, 2.0


@dataclass(frozen=True)
class CrossFit:
    """A cross fitted on the frozen scores. Its arrays cover the held-out rows of all folds."""

    fields: Cross
    column: Design  # the cross's codes, for all rows
    l2: float
    rows: NDArray[np.intp]
    users: NDArray[np.intp]
    losses: Floats  # without the cross
    gains: Floats
    slopes: Floats  # the gain to first order, whose mean is zero if the cross is only noise

    @cached_property
    def total_gain(self) -> float:
        return float(self.gains.sum())

    @cached_property
    def z(self) -> float:
        """How many standard errors, counted by user, the cross is from being of no use."""
        variance = np.square(np.bincount(self.users, self.slopes)).sum()
        return float(self.slopes.sum() / math.sqrt(variance)) if variance else 0.0

    @property
    def gain(self) -> Interval:
        """As a share of the log loss."""
        total = float(self.losses.sum())
        share = self.total_gain / total
        variance = np.square(np.bincount(self.users, self.gains - share * self.losses)).sum()
        reach = _Z_95 * math.sqrt(variance) / total
        return Interval(share, share - reach, share + reach)

    def on_rows(self, chosen: NDArray[np.bool_]) -> "CrossFit":
        """The same fit, judged on some of the rows."""
        kept = chosen[self.rows]
        return replace(
            self, **{name: getattr(self, name)[kept] for name in ("rows", "users", "losses", "gains", "slopes")}
        )


class CrossValidation:
    """The model, once for each fold that is held out. Each learns only from the folds before it.

    The rows must be in the order of their folds, which puts the tuning rows last.
    """

    def __init__(self, data: SearchData) -> None:
        self._data, self._crosses, baseline = data, data.known, data.baseline
        tuning = data.labels[~data.is_training] > 0
        wanted = math.ceil(_ENOUGH_OUTCOMES / min(tuning.sum(), (~tuning).sum()))
        count = max(min(wanted, _MOST_ROWS_IN_ALL_FOLDS // len(data), _MOST_FOLDS), 1)
        starts = np.searchsorted(data.fold, range(TUNE_FOLD + 1 - count, TUNE_FOLD + 2)).tolist()
        self._folds = [slice(start, stop) for start, stop in pairwise(starts) if 0 < start < stop]
        self._rows = np.arange(self._folds[0].start, len(data))
        self._users = np.unique(data.users[self._rows], return_inverse=True)[1]
        self._design, self._l2, self._gain_since_all = baseline.design, tuple(baseline.l2), 0.0
        # The baseline has seen the other folds' held-out rows, so each of those starts from the one before it.
        self._fits: list[Fit] = []
        for fold in self._folds[:-1]:
            self._fits.append(self._fit(self._design, self._l2, fold, next(reversed(self._fits), None)))
        self._fits.append(baseline.fit)
        self._score([each.margins(self._design.take(slice(fold.stop))) for each, fold in self._by_fold()])
        self._weaken_penalties()

    @property
    def derivatives(self) -> tuple[Floats, Floats]:
        """Of all rows, by the model that the training rows taught."""
        return self._derivatives[-1]

    def fit_cross(self, fields: Cross) -> CrossFit:
        """One Newton step for each of the cross's weights, with the penalty that suits the held-out rows."""
        encoder, codes = cross_codes(self._data.design, fields)
        return self._step(fields, Design((cross_name(fields),), (codes,), (encoder.size,)))

    def _step(self, fields: Cross, column: Design) -> CrossFit:
        codes = column.columns[0].astype(np.intp)
        sums = np.array(
            [
                [np.bincount(codes[rows], values[rows], column.sizes[0]) for values in derivatives]
                for fold, derivatives in zip(self._folds, self._derivatives, strict=True)
                for rows in (slice(fold.start), fold)
            ]
        )
        sums[:, :, 0] = 0  # combinations of values seen once
        learnt_g, learnt_h, held_g, held_h = sums.reshape(len(self._folds), 4, -1).transpose(1, 0, 2)

        def weights_at(l2: float) -> Floats:
            return np.asarray(np.clip(learnt_g / (learnt_h + l2), -_LARGEST_WEIGHT, _LARGEST_WEIGHT))

        def rough_gain(l2: float) -> float:
            weights = weights_at(l2)
            return float(np.sum(weights * (held_g - weights * held_h / 2)))

        l2 = max(L2_GRID.tolist(), key=rough_gain)
        steps = np.concatenate(
            [weights[codes[fold]] for weights, fold in zip(weights_at(l2), self._folds, strict=True)]
        )
        gains, slopes = self._losses - self._held_out_losses(steps), steps * self._held_out_residuals
        return CrossFit(fields, column, l2, self._rows, self._users, self._losses, gains, slopes)

    def plus(self, *crosses: CrossFit) -> Self:
        """Other weights are fitted again too. Otherwise any later cross would gain by mending the fields' own effects.

        A weak cross moves only those that overlap it.
        """
        model = copy(self)
        model._design = sum((cross.column for cross in crosses), self._design)
        model._crosses = (*self._crosses, *(cross.fields for cross in crosses))
        model._l2 = (*self._l2, *(cross.l2 for cross in crosses))
        zeros = tuple(np.zeros(cross.column.sizes[0]) for cross in crosses)
        model._fits = [replace(each, weights=each.weights + zeros) for each in self._fits]
        model._gain_since_all += sum(max(cross.total_gain, 0) for cross in crosses) / self._losses.sum()
        if model._gain_since_all < _GAIN_THAT_MOVES_ALL:
            return model._refit(model._overlapping(name for cross in crosses for name in cross.fields))
        return model.refitted()

    def refitted(self) -> Self:
        """With all weights fitted again, if a cross has entered since they last were."""
        if not self._gain_since_all:
            return self
        model = copy(self)
        model._gain_since_all = 0.0
        return model._refit(model._design.names)

    def minus(self, fields: Cross) -> Self:
        model, name = copy(self), cross_name(fields)
        at, codes = self._design.names.index(name), self._design.column(name)
        model._design = self._design.select(other for other in self._design.names if other != name)
        model._l2 = self._l2[:at] + self._l2[at + 1 :]
        model._fits = [replace(each, weights=each.weights[:at] + each.weights[at + 1 :]) for each in self._fits]
        model._margins = [
            margins - each.weights[at].take(codes[: len(margins)])
            for margins, each in zip(self._margins, self._fits, strict=True)
        ]
        return model._refit(model._overlapping(fields))

    def weights(self, fields: Cross) -> Floats:
        return self._fits[-1].weights[self._design.names.index(cross_name(fields))]

    @property
    def terms(self) -> tuple[Design, Sequence[float]]:
        """The columns of the fields and crosses, and their penalties."""
        return self._design, self._l2

    def _weaken_penalties(self) -> None:
        """Weaken the penalty of each field that would gain from being fitted again. Any cross with it would, too."""
        l2 = dict(zip(self._design.names, self._l2, strict=True))
        for name in self._data.varying:
            codes, size = self._design.column(name), self._design.size(name)
            repeated = np.where(np.bincount(codes, minlength=size) > 1, np.arange(1, size + 1), 0)
            again = self._step((name,), Design((name,), (repeated.take(codes),), (size + 1,)))
            if again.total_gain > 0 and again.z > _Z_UNDERFITTED:
                l2[name] = 1 / (1 / l2[name] + 1 / again.l2)  # the variances of two priors add
        if tuple(l2.values()) != self._l2:
            self._l2 = tuple(l2.values())
            self._refit(self._design.names)

    def _overlapping(self, fields: Iterable[str]) -> list[str]:
        """The columns that hold one of the fields, or one that is nested with it."""
        near = self._data.nested_with(fields)
        crossed = {cross_name(cross) for cross in self._crosses if near.intersection(cross)}
        return [name for name in self._design.names if name in near or name in crossed]

    def _refit(self, names: Sequence[str]) -> Self:
        """Fit those columns and the intercept again, with the others held still."""
        design, places = self._design.select(names), [self._design.names.index(name) for name in names]
        fits, margins = [], []
        for (whole, fold), before in zip(self._by_fold(), self._margins, strict=True):
            start, rows = replace(whole, weights=tuple(whole.weights[at] for at in places)), slice(fold.stop)
            still = np.zeros(fold.stop) if len(names) == len(self._l2) else before - start.margins(design.take(rows))
            fitted = self._fit(design, [self._l2[at] for at in places], fold, start, still[: fold.start])
            moved = dict(zip(places, fitted.weights, strict=True))
            fits.append(replace(fitted, weights=tuple(moved.get(at, each) for at, each in enumerate(whole.weights))))
            margins.append(still + fitted.margins(design.take(rows)))
        self._fits = fits
        self._score(margins)
        return self

    def _score(self, margins: list[Floats]) -> None:
        self._margins, self._derivatives = margins, list(map(self._data.derivatives, margins))
        self._held_out_margins = self._gather(margins)
        self._held_out_residuals = self._gather([residuals for residuals, _ in self._derivatives])
        self._losses = self._held_out_losses(0.0)

    def _fit(
        self, design: Design, l2: Sequence[float], fold: slice, start: Fit | None, offsets: Floats | None = None
    ) -> Fit:
        """On the rows before the fold."""
        rows = slice(fold.start)
        labels, weights = self._data.labels[rows], self._data.weights[rows]
        return fit(
            design.take(rows), labels, l2=l2, offsets=offsets, row_weights=weights, start=start, tolerance=TOLERANCE
        )

    def _by_fold(self) -> Iterable[tuple[Fit, slice]]:
        return zip(self._fits, self._folds, strict=True)

    def _gather(self, by_fold: list[NDArray[Any]]) -> Floats:
        return np.concatenate([values[fold] for values, fold in zip(by_fold, self._folds, strict=True)])

    def _held_out_losses(self, steps: Floats | float) -> Floats:
        labels, weights = self._data.labels[self._rows], self._data.weights[self._rows]
        return weights * row_losses(labels, sigmoid(self._held_out_margins + steps))
