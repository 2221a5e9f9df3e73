"""Choosing one step's penalties on held-out rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from installcast.config.modelling import Training
from installcast.datasets import Examples, Targets
from installcast.datasets.split import TUNE_FOLD
from installcast.metrics import auc, log_loss, sigmoid
from installcast.model.candidate import Penalty, Trial
from installcast.solver import Design, Fit, fit
from installcast.solver.mackay import mackay_penalties

# With fewer positives than this among the tuning rows, the training folds take turns at being held out too.
_ENOUGH_POSITIVES = 1000
_L2_PATH = tuple(10 ** (exponent / 2) for exponent in range(6, -5, -1))
_CORRECTION_L2_PATH = (10**4, 10**3.5, *_L2_PATH)
_MACKAY_ROUNDS, _PRIOR_WEIGHTS = 3, 4
# While a penalty is too strong for a sparse cross to learn anything, the loss is flat and may rise a little by chance.
_CLEAR_RISE = 0.001
_OVERFIT_ROWS = 50_000
# Close enough to rank penalties. The chosen fit is then taken to convergence.
_TOLERANCE = 1e-5


@dataclass(frozen=True)
class _FittedTrial:
    penalty: Penalty
    trial: Trial
    fits: Sequence[Fit]  # one for each fold


def fit_targets(
    design: Design, targets: Targets, margins: NDArray[np.float64], penalty: Penalty, start: Fit | None, **options: Any
) -> Fit:
    """Fit what the design can add to the frozen `margins`."""
    return fit(
        design,
        targets.labels,
        l2=penalty.l2,
        l1=penalty.l1,
        offsets=margins + targets.offsets,
        row_weights=targets.weights,
        start=start,
        **options,
    )


class Tuner:
    """Tunes one step after another, each on the frozen margins of those before it."""

    def __init__(
        self, examples: Examples, training: Training, prior_margins: NDArray[np.float64] | None = None
    ) -> None:
        self._examples, self._targets = examples, examples.targets()
        self._training = training
        positives = int(np.count_nonzero(examples.labels[examples.fold == TUNE_FOLD]))
        folds = min(math.ceil(_ENOUGH_POSITIVES / max(positives, 1)), TUNE_FOLD + 1)
        folds = folds if prior_margins is None else 1  # a prior has seen the training rows
        self._path = _L2_PATH if prior_margins is None else _CORRECTION_L2_PATH
        self._held_out = [examples.fold == TUNE_FOLD - fold for fold in range(folds)]
        self._offsets = [np.zeros(len(examples)) if prior_margins is None else prior_margins] * folds
        self._step = 0
        self.trials: list[Trial] = []

    def tune(self, design: Design) -> tuple[Penalty, Fit]:
        """The best penalty, and its fit on the training rows."""
        self._step += 1
        tried = [each for l1 in self._training.l1 for each in self._search(design, l1)]
        best = min(tried, key=self._rank)
        self.trials += [each.trial.model_copy(update={"chosen": each is best}) for each in tried]
        self._offsets = self._margins(design, best.fits)
        return best.penalty, best.fits[0]

    def _search(self, design: Design, l1: float) -> list[_FittedTrial]:
        """Weaken a shared penalty until that stops helping; then, unless a grid was given, find one for each field."""
        tried: list[_FittedTrial] = []
        for l2 in sorted(self._training.l2 or self._path, reverse=True):
            tried.append(self._try(design, Penalty(l2=(l2,) * len(design.names), l1=l1), tried[-1:]))
            least = min(each.trial.log_loss for each in tried)
            if not self._training.l2 and tried[-1].trial.log_loss > least * (1 + _CLEAR_RISE):
                break
        if self._training.l2 or l1:
            return tried
        shared = min(tried, key=lambda each: each.trial.log_loss)
        per_field, latest = self._per_field_penalties(design, shared), shared
        for scale in (1, 2):
            latest = self._try(design, Penalty(l2=tuple(scale * per_field)), [latest])
            tried.append(latest)
        return tried

    def _per_field_penalties(self, design: Design, shared: _FittedTrial) -> NDArray[np.float64]:
        l2, fitted = np.array(shared.penalty.l2), shared.fits[0]
        targets = self._targets.without(self._held_out[0])
        for round_number in range(_MACKAY_ROUNDS):
            if round_number:
                fitted = self._fit(design, Penalty(l2=tuple(l2)), 0, fitted)
            probabilities = sigmoid(self._offsets[0] + targets.offsets + fitted.margins(design))
            row_curvature = targets.weights * probabilities * (1 - probabilities)
            l2 = mackay_penalties(design, fitted, row_curvature, l2, shared.penalty.l2, _PRIOR_WEIGHTS)
        return l2

    def _try(self, design: Design, penalty: Penalty, warm: Sequence[_FittedTrial]) -> _FittedTrial:
        folds = range(len(self._held_out))
        fits = [self._fit(design, penalty, fold, warm[0].fits[fold] if warm else None) for fold in folds]
        margins = self._margins(design, fits)
        labels, weights = self._examples.labels, self._examples.weights
        held_out = np.concatenate([np.flatnonzero(rows) for rows in self._held_out])
        scores = sigmoid(np.concatenate([margins[fold][self._held_out[fold]] for fold in folds]))
        seen = np.flatnonzero(~self._held_out[0])[:_OVERFIT_ROWS]
        held_out_auc = auc(labels[held_out], scores, weights[held_out])
        trial = Trial(
            step=self._step,
            l2=float(np.exp(np.log(penalty.l2).mean())),
            l1=penalty.l1,
            per_field=len(set(penalty.l2)) > 1,
            log_loss=log_loss(labels[held_out], scores, weights[held_out]),
            auc=held_out_auc,
            overfit=auc(labels[seen], margins[0][seen], weights[seen]) - held_out_auc,
        )
        return _FittedTrial(penalty, trial, fits)

    def _fit(self, design: Design, penalty: Penalty, fold: int, start: Fit | None) -> Fit:
        targets = self._targets.without(self._held_out[fold])
        return fit_targets(design, targets, self._offsets[fold], penalty, start, tolerance=_TOLERANCE)

    def _margins(self, design: Design, fits: Sequence[Fit]) -> list[NDArray[np.float64]]:
        return [offsets + fitted.margins(design) for offsets, fitted in zip(self._offsets, fits, strict=True)]

    def _rank(self, each: _FittedTrial) -> tuple[float, float]:
        trial = each.trial
        # A model that learns each user fits its own rows far better than later ones, and may still be the best there.
        excess = trial.overfit - self._training.max_overfit if self._examples.split.by == "user" else 0
        by_auc = self._training.tune_by == "auc" and not math.isnan(trial.auc)
        return excess if excess > 0 else 0, -trial.auc if by_auc else trial.log_loss
