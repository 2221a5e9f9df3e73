"""One model's coded rows, and the plain logistic regression that every search starts from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from installcast.crosses.pool import is_banned
from installcast.crosses.screening import Screen
from installcast.datasets.split import TUNE_FOLD
from installcast.metrics import sigmoid
from installcast.metrics.scores import Floats
from installcast.model import Cross, CrossEncoder
from installcast.schema.progress import with_progress
from installcast.schema.roles import GLOBAL
from installcast.solver import Design, Fit, fit
from installcast.solver.mackay import mackay_penalties

# Looser than training's: a search needs residuals, not the last digit of each weight.
TOLERANCE = 5e-5
SEARCHES_AT_ONCE = 2
_FIRST_L2 = 8.0
_MACKAY_ROUNDS, _PRIOR_WEIGHTS = 3, 2
_COMMONER_FOR_EACH_RARER, _LEAST_THINNED = 2, 20_000
_FIRST_ROWS, _MOST_UNNESTED_SHARE = 2000, 0.1


@dataclass(frozen=True)
class Baseline:
    """The fields and the known crosses, fitted on the training rows."""

    design: Design
    l2: Floats  # one for each column of the design
    fit: Fit
    margins: Floats


@dataclass(frozen=True)
class SearchData:
    """Training and tuning rows in a random order, with labels and weights as `Examples` has them."""

    design: Design
    labels: Floats
    weights: Floats
    users: NDArray[np.int64]
    fold: NDArray[np.uint8]
    verticals: NDArray[np.int32]  # positions in `vertical_names`
    vertical_names: tuple[str, ...] = (GLOBAL,)
    known: tuple[Cross, ...] = ()  # crosses that the model has already
    banned: tuple[Cross, ...] = ()
    learnt_fields: frozenset[str] = frozenset()  # fields that are learnt, such as topics and clusters, and not logged
    list_fields: frozenset[str] = frozenset()  # whose columns hold one of each row's values

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def is_training(self) -> NDArray[np.bool_]:
        return self.fold < TUNE_FOLD

    @cached_property
    def learnable(self) -> bool:
        """Whether training and tuning rows each have both outcomes, and there is something to cross."""
        parts = (self.labels[self.is_training], self.labels[~self.is_training])
        return all(labels.any() and not labels.all() for labels in parts) and bool(self._crossable)

    @cached_property
    def varying(self) -> tuple[str, ...]:
        return tuple(name for name in sorted(self.design.names) if len(self) and np.ptp(self.design.column(name)))

    @cached_property
    def pairs(self) -> tuple[Cross, ...]:
        """The pairs that could be added."""
        return tuple(filter(self.allows, combinations(self.varying, 2)))

    def allows(self, cross: Cross) -> bool:
        """Whether the cross is new, holds no banned one, and no two of its fields are nested or lists."""
        is_new = cross not in self.known and not is_banned(cross, self.banned)
        return is_new and self._crossable.issuperset(combinations(cross, 2))

    @cached_property
    def _crossable(self) -> frozenset[Cross]:
        pairs = (pair for pair in combinations(self.varying, 2) if not self.list_fields.issuperset(pair))
        return frozenset(pair for pair in pairs if not _is_nested(self.design, pair))

    def nested_with(self, names: Iterable[str]) -> set[str]:
        """The fields themselves, and the others that cannot be crossed with one of them."""
        pairs = product(names, self.varying)
        return {other for name, other in pairs if tuple(sorted((name, other))) not in self._crossable}

    def vertical_fields(self) -> set[str]:
        """The fields that are nested with the vertical, such as the site."""
        design = self.design + Design(("",), (self.verticals + 1,), (int(self.verticals.max()) + 2,))
        return {name for name in self.varying if _is_nested(design, ("", name))}

    @cached_property
    def groups(self) -> NDArray[np.int64]:
        """One number for a user's rows in one fold. Agreement among those says nothing of held-out rows."""
        return self.users * (TUNE_FOLD + 1) + self.fold

    @cached_property
    def screen(self) -> Screen:
        return Screen(self.design, self.groups, dict(zip(self.design.names, self.baseline.l2.tolist(), strict=False)))

    def first_evidence(self, pairs: Sequence[Cross]) -> dict[Cross, tuple[float, float]]:
        """What the baseline's residuals say of each pair, which is worked out once."""
        if missing := [pair for pair in pairs if pair not in self._evidence]:
            self._evidence.update(self.screen.evidence(missing, *self.derivatives(self.baseline.margins)))
        return {pair: self._evidence[pair] for pair in pairs}

    @cached_property
    def _evidence(self) -> dict[Cross, tuple[float, float]]:
        return {}

    @cached_property
    def baseline(self) -> Baseline:
        """Each column's penalty comes from MacKay's update, which leaves the tuning rows unseen."""
        design = self.design + self.crossed(self.known)
        weights = self.weights * self.is_training
        l2, fitted = np.full(len(design.names), _FIRST_L2), None
        for rounds_left in reversed(range(_MACKAY_ROUNDS + 1)):
            fitted = fit(design, self.labels, l2=tuple(l2), row_weights=weights, start=fitted, tolerance=TOLERANCE)
            margins = fitted.margins(design)
            if rounds_left:
                curvatures = self.derivatives(margins)[1] * self.is_training
                l2 = mackay_penalties(design, fitted, curvatures, l2, _FIRST_L2, _PRIOR_WEIGHTS)
        assert fitted is not None
        return Baseline(design, l2, fitted, margins)

    def derivatives(self, margins: Floats) -> tuple[Floats, Floats]:
        """Each row's weighted residual and curvature, for as many of the first rows as there are margins."""
        probabilities, labels, weights = sigmoid(margins), self.labels[: len(margins)], self.weights[: len(margins)]
        return weights * (labels - probabilities), weights * probabilities * (1 - probabilities)

    def crossed(self, pairs: Iterable[Cross]) -> Design:
        crosses = {cross_name(pair): cross_codes(self.design, pair) for pair in pairs}
        return Design(
            tuple(crosses),
            tuple(codes for _, codes in crosses.values()),
            tuple(encoder.size for encoder, _ in crosses.values()),
        )

    def take(self, rows: NDArray[Any]) -> "SearchData":
        by_row = {name: getattr(self, name)[rows] for name in ("labels", "weights", "users", "fold", "verticals")}
        return replace(self, design=self.design.take(rows), **by_row)

    def in_fold_order(self) -> "SearchData":
        """The same rows, and what has been learnt of them."""
        order = np.argsort(self.fold, kind="stable")
        ordered, baseline = self.take(order), self.baseline
        design = ordered.design + baseline.design.select(map(cross_name, self.known)).take(order)
        baseline = replace(baseline, design=design, margins=baseline.margins[order])
        vars(ordered).update(baseline=baseline, varying=self.varying, _crossable=self._crossable)
        return ordered

    def thinned(self) -> tuple["SearchData", Floats]:
        """Rows for a heavy model, and their baseline margins. Most training rows of the commoner outcome, which say
        little, are left out, and weights make up for it."""
        training, positive = self.is_training, self.labels > 0
        rarer, commoner = sorted((np.flatnonzero(training & positive), np.flatnonzero(training & ~positive)), key=len)
        count = min(max(len(rarer) * _COMMONER_FOR_EACH_RARER, _LEAST_THINNED), len(commoner))
        kept, weights = np.ones(len(self), np.bool_), self.weights.copy()
        kept[commoner] = False
        kept[commoner[np.arange(count) * len(commoner) // count]] = True  # evenly, so that the first rows stay a sample
        weights[commoner] *= len(commoner) / count
        return replace(self, weights=weights).take(kept), self.baseline.margins[kept]

    def sample(self, most_rows: int) -> "SearchData":
        """At most so many rows. The commoner outcome is thinned first, and weights make up for it."""
        if len(self) <= most_rows:
            return self
        rarer, commoner = sorted((np.flatnonzero(self.labels > 0), np.flatnonzero(self.labels == 0)), key=len)
        rarer_kept = rarer[: most_rows // 2]
        commoner_kept = commoner[: most_rows - len(rarer_kept)]
        weights = self.weights.copy()
        weights[commoner] *= len(commoner) / len(commoner_kept) * (len(rarer_kept) / len(rarer) if len(rarer) else 1)
        # Each outcome's rows are spread over the whole sample, so that its first rows are again a sample.
        places = np.concatenate([np.linspace(0, 1, len(kept)) for kept in (rarer_kept, commoner_kept)])
        return replace(self, weights=weights).take(
            np.concatenate([rarer_kept, commoner_kept])[np.argsort(places, kind="stable")]
        )

    def split_by_vertical(self, verticals: Sequence[str], most_rows: int) -> "DataByVertical":
        """Bounded data for each of `verticals`, of which `global` has all the rows."""
        return {
            name: (self if name == GLOBAL else self.take(self.rows_of(name))).sample(most_rows) for name in verticals
        }

    def rows_of(self, vertical: str) -> NDArray[np.bool_]:
        code = self.vertical_names.index(vertical) if vertical in self.vertical_names else -1
        return np.equal(self.verticals, code)


DataByVertical = Mapping[str, SearchData]  # by vertical, `global` first
Proposals = Mapping[str, Sequence[Cross]]  # by vertical, the likeliest first
_Result = TypeVar("_Result")


def by_each_vertical(
    by_vertical: DataByVertical, doing: str, work: Callable[[str, SearchData], _Result], at_once: int = 1
) -> dict[str, _Result]:
    with ThreadPoolExecutor(at_once) as pool:
        done = (pool.map if at_once > 1 else map)(work, by_vertical, by_vertical.values())
        return dict(zip(by_vertical, with_progress(done, list(map(len, by_vertical.values())), doing), strict=True))


def cross_name(cross: Cross) -> str:
    return " x ".join(cross)


def cross_codes(design: Design, cross: Cross, min_count: int = 2) -> tuple[CrossEncoder, NDArray[Any]]:
    """The cross's encoder and each row's code, which is 0 where the row's combination of values is rare."""
    columns = [design.column(name) for name in cross]
    encoder = CrossEncoder.learn(*columns, min_count=min_count)
    return encoder, encoder.encode(*columns)


def _is_nested(design: Design, pair: Cross) -> bool:
    """Whether one field decides the other, as a campaign does its advertiser. Their cross is then that field again."""
    coarse, fine = sorted(pair, key=design.size)
    for rows in (slice(_FIRST_ROWS), slice(None)):  # the first rows settle most pairs
        children, parents = design.column(fine)[rows], design.column(coarse)[rows]
        parent_of = np.zeros(design.size(fine), parents.dtype)
        parent_of[children] = parents
        differs = parent_of.take(children) != parents
        # Code 0 pools rare values. Where it fills many rows, it is a value like any other.
        if (differs & (children > 0)).any() or differs.mean() > _MOST_UNNESTED_SHARE:
            return False
    return True
