"""Which proposed crosses enter the pool: those that lower held-out log loss by more than chance, best first."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from installcast.crosses.cross_validation import CrossFit, CrossValidation
from installcast.crosses.residual import WORTH_VETTING, ResidualTest
from installcast.crosses.search_data import DataByVertical, Proposals, SearchData, cross_codes
from installcast.metrics import Interval
from installcast.metrics.scores import Floats
from installcast.model import Cross
from installcast.schema.roles import GLOBAL

_SIGNIFICANCE = 0.05
# A learnt field shifts when it is learnt again, so it must clearly beat a logged twin, as a topic must a category.
_LEARNT_DISCOUNT = 0.8
# Of nested twins that nearly tie, the coarser is the better bet: it also covers the finer field's new values.
_DOUBLING_DISCOUNT = 0.95
_MOST_REVISITED = 10
_VALUE_PAIRS_KEPT = 5


@dataclass(frozen=True)
class Cell:
    codes: tuple[int, ...]
    weight: float
    rows: int


@dataclass(frozen=True)
class Vetted:
    pair: Cross
    gain: Interval
    borrowed: bool
    strongest: tuple[Cell, ...]


@dataclass(frozen=True)
class _Passed:
    gain: Interval
    borrowable: Mapping[str, Interval]  # the verticals on whose own users it also passed


def vet(by_vertical: DataByVertical, proposals: Proposals, top_k: int) -> dict[str, list[Vetted]]:
    """Vet the global model's crosses, and then each vertical's, which start from those that served its users."""
    proposed = list(dict.fromkeys(pair for pairs in proposals.values() for pair in pairs))
    shared: dict[Cross, _Passed] = {}
    vetted: dict[str, list[Vetted]] = {}
    for vertical, data in by_vertical.items():
        borrowed = {pair: each.borrowable[vertical] for pair, each in shared.items() if vertical in each.borrowable}
        borrowed = {pair: gain for pair, gain in borrowed.items() if pair in data.pairs}
        candidates = [pair for pair in proposed if pair in data.pairs and pair not in borrowed]
        test, vetted[vertical] = ResidualTest(data), []
        if not borrowed and not _promising(test, candidates, data.baseline.margins):
            continue
        selection = _Selection(data, test, candidates, [name for name in by_vertical if name != vertical == GLOBAL])
        selection.run(list(borrowed), top_k)
        shared = selection.passed if vertical == GLOBAL else shared
        for pair, gain in (borrowed | {pair: each.gain for pair, each in selection.passed.items()}).items():
            strongest = _strongest(data, pair, selection.model.weights(pair))
            vetted[vertical].append(Vetted(pair, gain, pair in borrowed, strongest))
    return vetted


class _Selection:
    """Stepwise selection of one model's crosses."""

    def __init__(
        self, data: SearchData, test: ResidualTest, candidates: Sequence[Cross], borrowers: Sequence[str]
    ) -> None:
        self._data, self._test, self._candidates, self._borrowers = data, test, candidates, borrowers
        self._ever_passed: dict[Cross, None] = {}  # whatever has passed at some point, chosen or not
        self.model = CrossValidation(data)
        self.passed: dict[Cross, _Passed] = {}

    def run(self, borrowed: Sequence[Cross], top_k: int) -> None:
        for pair in borrowed:
            self.model = self.model.plus(self.model.fit_cross(pair))
        bounds = dict.fromkeys(self._candidates, np.inf)
        while len(borrowed) + len(self.passed) < top_k and (best := self._best(self.model, bounds)):
            del bounds[best.pair]
            self._record(best)
            self.model = self.model.plus(best)
        for pair in list(self.passed)[:-1][:_MOST_REVISITED]:
            self._revisit(pair)

    def _revisit(self, pair: Cross) -> None:
        """An early choice may have stood in for part of a later one. Given the rest, keep, swap or drop it."""
        del self.passed[pair]
        without = self.model.minus(pair)
        best = self._best(without, {other: np.inf for other in self._ever_passed if other not in self.passed})
        if best:
            self._record(best)
        if best is None or best.pair != pair:
            self.model = without.plus(best) if best else without

    def _best(self, model: CrossValidation, bounds: dict[Cross, float]) -> CrossFit | None:
        """The passing candidate that gains most, which among twins is the one that explains more.

        `bounds` keeps each one's last gain. A gain seldom grows as other crosses enter, so few need trying again.
        """
        promising = _promising(self._test, list(bounds), model.margins)
        for pair in bounds.keys() - promising:
            del bounds[pair]
        # The methods chose among all pairs on these same users, so all pairs count as tried (Benjamini and Hochberg).
        significance, best = _SIGNIFICANCE * (len(self.passed) + 1) / len(self._data.pairs), None
        for pair in sorted(bounds, key=lambda pair: (-bounds[pair], pair)):
            if bounds[pair] <= (bounds[best.pair] if best else 0):
                break
            cross = model.fit_cross(pair)
            bounds[pair] = cross.total_gain * self._discount(pair)
            if _passes(cross, significance):
                self._ever_passed[pair] = None
                best = cross if best is None or bounds[pair] > bounds[best.pair] else best
        return best

    def _discount(self, pair: Cross) -> float:
        cells = math.prod(map(self._data.design.size, pair))
        learnt = len(self._data.learnt_fields.intersection(pair))
        return float(_LEARNT_DISCOUNT**learnt * _DOUBLING_DISCOUNT ** math.log2(cells))

    def _record(self, cross: CrossFit) -> None:
        parts = {vertical: cross.on_rows(self._data.rows_of(vertical)) for vertical in self._borrowers}
        borrowable = {vertical: part.gain for vertical, part in parts.items() if _passes(part, _SIGNIFICANCE)}
        self.passed[cross.pair] = _Passed(cross.gain, borrowable)


def _promising(test: ResidualTest, pairs: Sequence[Cross], margins: Floats) -> list[Cross]:
    """Spare the cost of a fit where the training users' residuals show nothing."""
    return [pair for pair, (evidence, _) in test.evidence(pairs, margins).items() if evidence > WORTH_VETTING]


def _passes(cross: CrossFit, significance: float) -> bool:
    return cross.total_gain > 0 and cross.z > -NormalDist().inv_cdf(significance)


def _strongest(data: SearchData, pair: Cross, weights: Floats) -> tuple[Cell, ...]:
    """The pairs of values that move the most rows the furthest."""
    encoder, codes = cross_codes(data.design, pair)
    rows, cells = np.bincount(codes)[1:], np.column_stack(encoder.field_codes())
    order = np.argsort(-rows * np.square(weights[1:]), kind="stable")[:_VALUE_PAIRS_KEPT]
    return tuple(Cell(tuple(cells[at].tolist()), float(weights[at + 1]), int(rows[at])) for at in order)
