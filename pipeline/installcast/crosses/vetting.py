"""Which proposed crosses enter the pool: those that lower held-out log loss by more than chance, best first."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from installcast.crosses.folds import Folds, Trial
from installcast.crosses.pool import Pair
from installcast.crosses.problem import Problem, Problems, Proposals
from installcast.crosses.residual import WORTH_VETTING, ResidualTest
from installcast.metrics import Interval
from installcast.metrics.scores import Floats
from installcast.schema.roles import GLOBAL

FALSE_DISCOVERY_RATE = 0.05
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
    strongest: tuple[Cell, ...]
    borrowed: bool
    gains_by_vertical: Mapping[str, Interval]  # of a global cross: the verticals on whose own users it also passed


def vet(problems: Problems, proposals: Proposals, top_k: int) -> dict[str, list[Vetted]]:
    """Vet the global model's crosses, and then each vertical's, which start from those that served its users."""
    everywhere = [pair for vertical in problems for pair in proposals.get(vertical, ())]
    vetted: dict[str, list[Vetted]] = {}
    for vertical, problem in problems.items():
        shared = vetted.get(GLOBAL, [])
        borrowed = {
            each.pair: each.gains_by_vertical[vertical] for each in shared if vertical in each.gains_by_vertical
        }
        lend_to = [name for name in problems if name != GLOBAL] if vertical == GLOBAL else []
        vetted[vertical] = _select(problem, everywhere, borrowed, lend_to, top_k)
    return vetted


def _select(
    problem: Problem, proposed: Iterable[Pair], borrowed: Mapping[Pair, Interval], lend_to: Sequence[str], top_k: int
) -> list[Vetted]:
    allowed = set(problem.pairs)
    borrowed = {pair: gain for pair, gain in borrowed.items() if pair in allowed}
    candidates = [pair for pair in dict.fromkeys(proposed) if pair in allowed and pair not in borrowed]
    test = ResidualTest(problem)
    if not borrowed and not _promising(test, candidates, problem.baseline.margins):
        return []
    folds, chosen = Folds(problem), []
    for pair, gain in borrowed.items():
        trial = folds.trial(pair)
        chosen.append(Vetted(pair, gain, _strongest(trial, folds.add(trial)), True, {}))
    # A gain seldom grows as other crosses enter, so an old one says which candidates need not be tried again yet.
    bounds = dict.fromkeys(_promising(test, candidates, folds.margins), np.inf)
    while len(chosen) < top_k:
        # The methods chose among all pairs on these same users, so all pairs count as tried (Benjamini and Hochberg).
        best = _best(folds, bounds, _threshold((len(chosen) + 1) / len(allowed)))
        if best is None:
            break
        del bounds[best.pair]
        parts = {vertical: best.among(problem.rows_of(vertical)) for vertical in lend_to}
        lent = {vertical: part.gain for vertical, part in parts.items() if _passes(part, _threshold(1))}
        chosen.append(Vetted(best.pair, best.gain, _strongest(best, folds.add(best)), False, lent))
        bounds = {pair: bounds[pair] for pair in _promising(test, list(bounds), folds.margins)}
    return chosen


def _promising(test: ResidualTest, pairs: Sequence[Pair], margins: Floats) -> list[Pair]:
    """Spare the cost of a trial where the training users' residuals show nothing."""
    return [pair for pair, (evidence, _) in test.evidence(pairs, margins).items() if evidence > WORTH_VETTING]


def _best(folds: Folds, bounds: dict[Pair, float], threshold: float) -> Trial | None:
    """The passing candidate that gains most, which among twins is the one that explains more. Updates `bounds`."""
    best = None
    for pair in sorted(bounds, key=lambda pair: (-bounds[pair], pair)):
        if bounds[pair] <= (best.total_gain if best else 0):
            break
        trial = folds.trial(pair)
        bounds[pair] = trial.total_gain
        if _passes(trial, threshold) and (best is None or trial.total_gain > best.total_gain):
            best = trial
    return best


def _threshold(share_of_error: float) -> float:
    return -NormalDist().inv_cdf(FALSE_DISCOVERY_RATE * min(share_of_error, 1))


def _passes(trial: Trial, threshold: float) -> bool:
    return trial.total_gain > 0 and trial.z > threshold


def _strongest(trial: Trial, weights: Floats) -> tuple[Cell, ...]:
    """The pairs of values that move the most rows the furthest."""
    rows, (first, second) = np.bincount(trial.codes, minlength=len(weights))[1:], trial.encoder.pairs()
    order = np.argsort(-rows * np.square(weights[1:]), kind="stable")[:_VALUE_PAIRS_KEPT]
    return tuple(Cell((int(first[at]), int(second[at])), float(weights[at + 1]), int(rows[at])) for at in order)
