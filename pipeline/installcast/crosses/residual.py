"""Proposals from testing every pair of fields against the plain model's residuals."""

from collections.abc import Mapping, Sequence

import numpy as np

from installcast.crosses.screening import Screen
from installcast.crosses.search_data import TOLERANCE, DataByVertical, Proposals, SearchData
from installcast.metrics.scores import Floats
from installcast.model import Cross
from installcast.solver import fit

# Log Bayes factors. A pair below the first cannot pass vetting; one above the second is all but sure to.
WORTH_VETTING, _CLEAR = 2.0, 15.0
_RESCORED_TOGETHER = 8


class ResidualTest:
    """The screen, on the training users."""

    def __init__(self, data: SearchData) -> None:
        self._data, self._rows = data, np.flatnonzero(data.is_training)
        own_l2 = dict(zip(data.design.names, data.baseline.l2.tolist(), strict=False))
        self._screen = Screen(data.design.take(self._rows), data.users[self._rows], own_l2)

    def evidence(self, pairs: Sequence[Cross], margins: Floats) -> dict[Cross, tuple[float, float]]:
        residuals, curvatures = self._data.derivatives(margins)
        return self._screen.evidence(pairs, residuals[self._rows], curvatures[self._rows])


def propose(by_vertical: DataByVertical, top_k: int) -> Proposals:
    return {vertical: _rank(data, top_k) for vertical, data in by_vertical.items()}


def _rank(data: SearchData, top_k: int) -> list[Cross]:
    """Take the clearest pair and fit it before judging the rest, so that its twins do not crowd out weaker pairs."""
    test, margins = ResidualTest(data), data.baseline.margins
    scores = test.evidence(data.pairs, margins)
    taken: list[Cross] = []
    fresh, at_first = set(scores), _worth_vetting(scores)
    while len(taken) < top_k and (waiting := _worth_vetting(scores)):
        if waiting[0] not in fresh:
            stale = [pair for pair in waiting if pair not in fresh][:_RESCORED_TOGETHER]
            scores |= test.evidence(stale, margins)
            fresh.update(stale)
            continue
        evidence, l2 = scores.pop(waiting[0])
        taken.append(waiting[0])
        if evidence > _CLEAR:
            cross, weights = data.crossed(waiting[:1]), data.weights * data.is_training
            fitted = fit(cross, data.labels, l2=l2, offsets=margins, row_weights=weights, tolerance=TOLERANCE)
            margins, fresh = margins + fitted.margins(cross), set()
    # Twins fill the places that are left, so that vetting has the last word on which is best.
    return list(dict.fromkeys(taken + at_first))[:top_k]


def _worth_vetting(scores: Mapping[Cross, tuple[float, float]]) -> list[Cross]:
    return sorted((pair for pair in scores if scores[pair][0] > WORTH_VETTING), key=lambda pair: -scores[pair][0])
