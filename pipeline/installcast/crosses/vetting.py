"""Which proposed crosses enter the pool: those that lower held-out log loss by more than chance, best first."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from installcast.crosses.folds import Folds, Trial
from installcast.crosses.pool import Pair
from installcast.crosses.problem import Problem, Problems, Proposals, cross_codes
from installcast.crosses.residual import WORTH_VETTING, ResidualTest
from installcast.metrics import Interval
from installcast.metrics.scores import Floats
from installcast.schema.roles import GLOBAL

_CHANCE = 0.05
# A learnt field shifts when it is learnt again, so it must clearly beat a logged twin, as a topic must a category.
_DERIVED_DISCOUNT = 0.8
# Of nested twins that nearly tie, the coarser is the better bet: it also covers the finer field's new values.
_DOUBLING_DISCOUNT = 0.95
_MOST_REVISITED = 10
_VALUE_PAIRS_KEPT = 5


@dataclass(frozen=True)
class Cell:
    codes: tuple[int, int]
    weight: float
    rows: int


@dataclass(frozen=True)
class Vetted:
    pair: Pair
    gain: Interval
    borrowed: bool
    strongest: tuple[Cell, ...]


@dataclass(frozen=True)
class _Passed:
    gain: Interval
    lent: Mapping[str, Interval]  # the verticals on whose own users it also passed


def vet(problems: Problems, proposals: Proposals, top_k: int) -> dict[str, list[Vetted]]:
    """Vet the global model's crosses, and then each vertical's, which start from those that served its users."""
    proposed = list(dict.fromkeys(pair for pairs in proposals.values() for pair in pairs))
    shared: dict[Pair, _Passed] = {}
    vetted: dict[str, list[Vetted]] = {}
    for vertical, problem in problems.items():
        borrowed = {pair: each.lent[vertical] for pair, each in shared.items() if vertical in each.lent}
        borrowed = {pair: gain for pair, gain in borrowed.items() if pair in problem.pairs}
        candidates = [pair for pair in proposed if pair in problem.pairs and pair not in borrowed]
        test, vetted[vertical] = ResidualTest(problem), []
        if not borrowed and not _promising(test, candidates, problem.baseline.margins):
            continue
        selection = _Selection(problem, test, candidates, [name for name in problems if name != vertical == GLOBAL])
        selection.run(list(borrowed), top_k)
        shared = selection.passed if vertical == GLOBAL else shared
        for pair, gain in (borrowed | {pair: each.gain for pair, each in selection.passed.items()}).items():
            strongest = _strongest(problem, pair, selection.folds.weights(pair))
            vetted[vertical].append(Vetted(pair, gain, pair in borrowed, strongest))
    return vetted


class _Selection:
    """Stepwise selection of one model's crosses."""

    def __init__(
        self, problem: Problem, test: ResidualTest, candidates: Sequence[Pair], borrowers: Sequence[str]
    ) -> None:
        self._problem, self._test, self._candidates, self._borrowers = problem, test, candidates, borrowers
        self._contenders: dict[Pair, None] = {}  # whatever has passed at some point, chosen or not
        self.folds = Folds(problem)
        self.passed: dict[Pair, _Passed] = {}

    def run(self, borrowed: Sequence[Pair], top_k: int) -> None:
        for pair in borrowed:
            self.folds = self.folds.plus(self.folds.trial(pair))
        bounds = dict.fromkeys(self._candidates, np.inf)
        while len(borrowed) + len(self.passed) < top_k and (best := self._best(self.folds, bounds)):
            del bounds[best.pair]
            self._record(best)
            self.folds = self.folds.plus(best)
        for pair in list(self.passed)[:-1][:_MOST_REVISITED]:
            self._revisit(pair)

    def _revisit(self, pair: Pair) -> None:
        """An early choice may have stood in for part of a later one. Given the rest, keep, swap or drop it."""
        del self.passed[pair]
        without = self.folds.minus(pair)
        best = self._best(without, {other: np.inf for other in self._contenders if other not in self.passed})
        if best:
            self._record(best)
        if best is None or best.pair != pair:
            self.folds = without.plus(best) if best else without

    def _best(self, folds: Folds, bounds: dict[Pair, float]) -> Trial | None:
        """The passing candidate that gains most, which among twins is the one that explains more.

        `bounds` keeps each one's last gain. A gain seldom grows as other crosses enter, so few need trying again.
        """
        promising = _promising(self._test, list(bounds), folds.margins)
        for pair in bounds.keys() - promising:
            del bounds[pair]
        # The methods chose among all pairs on these same users, so all pairs count as tried (Benjamini and Hochberg).
        chance, best = _CHANCE * (len(self.passed) + 1) / len(self._problem.pairs), None
        for pair in sorted(bounds, key=lambda pair: (-bounds[pair], pair)):
            if bounds[pair] <= (bounds[best.pair] if best else 0):
                break
            trial = folds.trial(pair)
            bounds[pair] = trial.total_gain * self._discount(pair)
            if _passes(trial, chance):
                self._contenders[pair] = None
                best = trial if best is None or bounds[pair] > bounds[best.pair] else best
        return best

    def _discount(self, pair: Pair) -> float:
        cells = math.prod(map(self._problem.design.size, pair))
        learnt = len(self._problem.derived.intersection(pair))
        return float(_DERIVED_DISCOUNT**learnt * _DOUBLING_DISCOUNT ** math.log2(cells))

    def _record(self, trial: Trial) -> None:
        parts = {vertical: trial.among(self._problem.rows_of(vertical)) for vertical in self._borrowers}
        lent = {vertical: part.gain for vertical, part in parts.items() if _passes(part, _CHANCE)}
        self.passed[trial.pair] = _Passed(trial.gain, lent)


def _promising(test: ResidualTest, pairs: Sequence[Pair], margins: Floats) -> list[Pair]:
    """Spare the cost of a trial where the training users' residuals show nothing."""
    return [pair for pair, (evidence, _) in test.evidence(pairs, margins).items() if evidence > WORTH_VETTING]


def _passes(trial: Trial, chance: float) -> bool:
    return trial.total_gain > 0 and trial.z > -NormalDist().inv_cdf(chance)


def _strongest(problem: Problem, pair: Pair, weights: Floats) -> tuple[Cell, ...]:
    """The pairs of values that move the most rows the furthest."""
    encoder, codes = cross_codes(problem.design, pair)
    rows, (first, second) = np.bincount(codes)[1:], encoder.pairs()
    order = np.argsort(-rows * np.square(weights[1:]), kind="stable")[:_VALUE_PAIRS_KEPT]
    return tuple(Cell((int(first[at]), int(second[at])), float(weights[at + 1]), int(rows[at])) for at in order)
