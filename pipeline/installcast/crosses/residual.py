"""Proposals from testing every pair of fields against the plain model's residuals."""

from collections.abc import Mapping, Sequence

import numpy as np

from installcast.crosses.pool import Pair
from installcast.crosses.problem import TOLERANCE, Problem, Problems, Proposals
from installcast.crosses.screening import Screen
from installcast.metrics.scores import Floats
from installcast.solver import fit

# Log Bayes factors. A pair below the first cannot pass vetting; one above the second is all but sure to.
WORTH_VETTING, _CLEAR = 2.0, 15.0
_RESCORED_TOGETHER = 8


class ResidualTest:
    """The screen, on a problem's training users."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._rows = problem, np.flatnonzero(problem.is_training)
        own_l2 = dict(zip(problem.design.names, problem.baseline.l2.tolist(), strict=False))
        self._screen = Screen(problem.design.take(self._rows), problem.users[self._rows], own_l2)

    def evidence(self, pairs: Sequence[Pair], margins: Floats) -> dict[Pair, tuple[float, float]]:
        residuals, curvatures = self._problem.derivatives(margins)
        return self._screen.evidence(pairs, residuals[self._rows], curvatures[self._rows])


def propose(problems: Problems, top_k: int) -> Proposals:
    return {vertical: _rank(problem, top_k) for vertical, problem in problems.items()}


def _rank(problem: Problem, top_k: int) -> list[Pair]:
    """Take the clearest pair and fit it before judging the rest, so that its twins do not crowd out weaker pairs."""
    test, margins = ResidualTest(problem), problem.baseline.margins
    scores = test.evidence(problem.pairs, margins)
    taken: list[Pair] = []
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
            cross, weights = problem.crossed(waiting[:1]), problem.weights * problem.is_training
            fitted = fit(cross, problem.labels, l2=l2, offsets=margins, row_weights=weights, tolerance=TOLERANCE)
            margins, fresh = margins + fitted.margins(cross), set()
    # Twins fill the places that are left, so that vetting has the last word on which is best.
    return list(dict.fromkeys(taken + at_first))[:top_k]


def _worth_vetting(scores: Mapping[Pair, tuple[float, float]]) -> list[Pair]:
    return sorted((pair for pair in scores if scores[pair][0] > WORTH_VETTING), key=lambda pair: -scores[pair][0])
