"""The change of intercept that keeps the mean score right when negatives were sampled.

The offset of -log r makes scores right on average over the sample, in which positives are common. Penalties and
pruning still leave them some percent off over all rows. The rows of the fit cannot show by how much, since it has
lowered the scores of its own negatives, so it is cross-validated.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from installcast.datasets import Examples
from installcast.metrics import sigmoid
from installcast.model import Model

# Folds take turns at being held out until they have held this many.
_ENOUGH_NEGATIVES = 20_000
_NEWTON_STEPS = 6


def mean_shift(margins: NDArray[np.float64], examples: Examples) -> float:
    """What to add to the examples' `margins` for their mean score to be that of the labels."""
    weights, shift = examples.weights, 0.0
    for _ in range(2 * _NEWTON_STEPS):
        scores = sigmoid(margins + shift)
        excess = (weights * (scores - examples.labels)).sum()
        shift -= float(np.clip(excess / ((weights * scores * (1 - scores)).sum() + 1e-30), -1, 1))
    return shift


def recalibrate(model: Model, examples: Examples, refit: Callable[[Examples], Model], prior: Model | None) -> Model:
    """`model`, which was fitted on `examples`, with the mean score on new rows that their labels call for.

    A prior has seen the held-out rows too. It is calibrated for each vertical already, so a correction keeps its mean.
    """
    folds = np.unique(examples.fold)
    if len(folds) < 2:
        return model
    weights, margins = examples.weights, model.margins(examples.rows)
    unseen, held_out = margins.copy(), np.zeros(len(examples), np.bool_)
    for fold in folds:
        rows = examples.fold == fold
        unseen[rows] = refit(examples.take(~rows)).margins(examples.rows.filter(rows))
        held_out |= rows
        if np.count_nonzero(examples.labels[held_out] == 0) >= _ENOUGH_NEGATIVES:
            break
    wanted = (weights * (prior.predict(examples.rows) if prior else examples.labels)).sum()
    shift = 0.0
    for _ in range(_NEWTON_STEPS):
        scores = sigmoid(margins + shift)
        seen_to_unseen = (weights * scores)[held_out].sum() / (weights * sigmoid(unseen + shift))[held_out].sum()
        excess = (weights * scores).sum() - wanted * seen_to_unseen
        shift -= float(np.clip(excess / (weights * scores * (1 - scores)).sum(), -1, 1))
    return replace(model, intercepts=(model.intercepts[0] + shift, model.intercepts[1]))
