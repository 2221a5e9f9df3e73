"""Which crosses enter the pool: those that lower held-out log loss by more than chance, the likeliest first."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import NormalDist

import numpy as np

from installcast.crosses.cross_validation import CrossFit, CrossValidation
from installcast.crosses.residual import RESCORED_TOGETHER, WORTH_VETTING
from installcast.crosses.screening import Screen
from installcast.crosses.search_data import (
    SEARCHES_AT_ONCE,
    DataByVertical,
    Proposals,
    SearchData,
    by_each_vertical,
    cross_codes,
    cross_name,
)
from installcast.metrics import Interval
from installcast.metrics.scores import Floats
from installcast.model import Cross
from installcast.schema.roles import GLOBAL

_SIGNIFICANCE = 0.05
# A learnt field shifts when it is learnt again, so it must clearly beat a logged twin, as a topic must a category.
_LEARNT_DISCOUNT = 0.8
_MOST_REVISITED, _MOST_GROWN = 10, 10
_CELLS_KEPT = 5
_Z_CLEAR = 5.0  # a narrower pass may be owed to weights that were held still


@dataclass(frozen=True)
class Cell:
    codes: tuple[int, ...]
    weight: float
    rows: int


@dataclass(frozen=True)
class Vetted:
    fields: Cross
    gain: Interval
    borrowed: bool
    strongest: tuple[Cell, ...]


@dataclass(frozen=True)
class _Passed:
    gain: Interval
    borrowable: Mapping[str, Interval]  # the verticals on whose own rows it also passed


def vet(by_vertical: DataByVertical, proposals: Proposals, top_k: int) -> dict[str, list[Vetted]]:
    """Vet the global model's crosses, and then each vertical's, which start from those that served its rows."""
    proposed = list(dict.fromkeys(pair for pairs in proposals.values() for pair in pairs))
    others = {name: data for name, data in by_vertical.items() if name != GLOBAL}

    def vet_one(vertical: str, shared: Mapping[Cross, _Passed]) -> tuple[list[Vetted], dict[Cross, _Passed]]:
        data = by_vertical[vertical].in_fold_order()
        borrowed = {cross: each.borrowable[vertical] for cross, each in shared.items() if vertical in each.borrowable}
        borrowed = {cross: gain for cross, gain in borrowed.items() if data.allows(cross)}
        pairs = [pair for pair in proposed if data.allows(pair) and pair not in borrowed]
        scores = by_vertical[vertical].first_evidence(pairs)
        evidence = {pair: scores[pair][0] for pair in pairs if scores[pair][0] > WORTH_VETTING}
        if not (borrowed or evidence or data.known):
            return [], {}
        selection = _Selection(data, list(borrowed), top_k, list(others) if vertical == GLOBAL else [])
        selection.choose_pairs(evidence)
        selection.grow_triples()
        gains = borrowed | {cross: each.gain for cross, each in selection.passed.items()}
        chosen = [
            Vetted(cross, gain, cross in borrowed, _strongest(data, cross, selection.model.weights(cross)))
            for cross, gain in gains.items()
        ]
        return chosen, selection.passed

    vetted: dict[str, list[Vetted]] = {}
    shared: dict[Cross, _Passed] = {}
    if GLOBAL in by_vertical:
        vetted[GLOBAL], shared = vet_one(GLOBAL, shared)
    return vetted | by_each_vertical(others, "vetting", lambda name, _: vet_one(name, shared)[0], SEARCHES_AT_ONCE)


class _Selection:
    """Stepwise selection of one model's crosses."""

    def __init__(self, data: SearchData, borrowed: Sequence[Cross], top_k: int, borrowers: Sequence[str]) -> None:
        self._data, self._borrowed, self._room, self._borrowers = data, borrowed, top_k - len(borrowed), borrowers
        self._screen = data.screen
        self._screened_as: dict[Cross, Cross] = {}  # a triple as two columns: its pair's and its third field's
        self.passed: dict[Cross, _Passed] = {}
        self.model = CrossValidation(data)
        if borrowed:
            self.model = self.model.plus(*map(self.model.fit_cross, borrowed))

    def choose_pairs(self, evidence: Mapping[Cross, float]) -> None:
        """From the pairs that have that `evidence` before any cross has entered."""

        # The methods chose among all pairs on these same rows, so all pairs count as tried (Bonferroni).
        def passes(cross: CrossFit) -> bool:
            return _passes(cross, _SIGNIFICANCE / len(self._data.pairs))

        self._add_in_turn(dict(evidence), passes)
        # An early choice may have stood in for part of a later one. Given the rest, keep, swap or drop it.
        for pair in list(self.passed)[:-1][:_MOST_REVISITED]:
            del self.passed[pair]
            without, near = self.model.minus(pair), self._data.nested_with(pair)
            rivals = (other for other in evidence if other not in self.passed and near.intersection(other))
            best = self._best(without, dict.fromkeys(rivals, math.inf), passes)
            if best:
                self._record(best)
            if best is None or best.fields != pair:
                self.model = without.plus(best) if best else without

    def grow_triples(self) -> None:
        """Try each of the model's best pairs with each other field."""
        data, (design, l2) = self._data, self.model.terms
        by_gain = sorted(self.passed, key=lambda pair: -self.passed[pair].gain.estimate)
        parents = [cross for cross in (*self._borrowed, *by_gain, *data.known) if len(cross) == 2][:_MOST_GROWN]
        # With a field that tells the vertical, a triple would stand in for a pair of that vertical's own model.
        usable = set(data.varying) - data.list_fields - (data.vertical_fields() if self._borrowers else set())
        for pair in filter(usable.issuperset, parents):
            for name in sorted(usable.difference(pair)):
                if data.allows(triple := tuple(sorted((*pair, name)))) and triple not in self._borrowed:
                    self._screened_as.setdefault(triple, (cross_name(pair), name))
        self._screen = Screen(design, data.groups, dict(zip(design.names, l2, strict=True)))

        def passes(cross: CrossFit) -> bool:
            """A triple can also mend a pair that is missing or under-fitted, but then that pair gains more."""
            pairs = map(self.model.fit_cross, combinations(cross.fields, 2))
            significant = _passes(cross, _SIGNIFICANCE / (len(data.pairs) + len(self._screened_as)))
            return significant and all(pair.total_gain < cross.total_gain for pair in pairs)

        self._add_in_turn(dict.fromkeys(self._screened_as, math.inf), passes)

    def _add_in_turn(self, waiting: dict[Cross, float], passes: Callable[[CrossFit], bool]) -> None:
        while len(self.passed) < self._room and (best := self._best(self.model, waiting, passes)):
            if best.z < _Z_CLEAR and (refitted := self.model.refitted()) is not self.model:
                self.model = refitted
                continue
            del waiting[best.fields]
            self._record(best)
            self.model = self.model.plus(best)

    def _best(
        self, model: CrossValidation, waiting: dict[Cross, float], passes: Callable[[CrossFit], bool]
    ) -> CrossFit | None:
        """The passing candidate with the most evidence. Those that show no promise leave `waiting`.

        Evidence ranks twins better than the held-out gain does: it reads every row, and charges for needless weights.
        It falls as other crosses enter, so `waiting` keeps each one's last, and only the leaders are scored again.
        """
        fresh: set[Cross] = set()
        failed: set[Cross] = set()
        while ranked := sorted(waiting.keys() - failed, key=lambda each: (-waiting[each] * self._discount(each), each)):
            if ranked[0] not in fresh:
                stale = [each for each in ranked if each not in fresh]
                stale = stale[: max(RESCORED_TOGETHER, list(waiting.values()).count(math.inf))]
                waiting |= self._evidence(model, stale)
                fresh.update(stale)
                for hopeless in (each for each in stale if waiting[each] <= WORTH_VETTING):
                    del waiting[hopeless]
                continue
            cross = model.fit_cross(ranked[0])
            if passes(cross):
                return cross
            failed.add(cross.fields)
            if not _passes(cross, _SIGNIFICANCE):
                del waiting[cross.fields]
        return None

    def _evidence(self, model: CrossValidation, crosses: Collection[Cross]) -> dict[Cross, float]:
        columns = {cross: self._screened_as.get(cross, cross) for cross in crosses}
        found = self._screen.evidence(list(columns.values()), *model.derivatives)
        return {cross: found[columns[cross]][0] for cross in crosses}

    def _discount(self, cross: Cross) -> float:
        return _LEARNT_DISCOUNT ** len(self._data.learnt_fields.intersection(cross))

    def _record(self, cross: CrossFit) -> None:
        parts = {vertical: cross.on_rows(self._data.rows_of(vertical)) for vertical in self._borrowers}
        borrowable = {vertical: part.gain for vertical, part in parts.items() if _passes(part, _SIGNIFICANCE)}
        self.passed[cross.fields] = _Passed(cross.gain, borrowable)


def _passes(cross: CrossFit, significance: float) -> bool:
    return cross.total_gain > 0 and cross.z > -NormalDist().inv_cdf(significance)


def _strongest(data: SearchData, cross: Cross, weights: Floats) -> tuple[Cell, ...]:
    """The combinations of values that move the most rows the furthest."""
    encoder, codes = cross_codes(data.design, cross)
    rows, cells = np.bincount(codes)[1:], np.column_stack(encoder.field_codes())
    order = np.argsort(-rows * np.square(weights[1:]), kind="stable")[:_CELLS_KEPT]
    return tuple(Cell(tuple(cells[at].tolist()), float(weights[at + 1]), int(rows[at])) for at in order)
