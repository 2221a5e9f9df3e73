"""Laying the models of any tasks out as the flat arrays that the kernels read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from operator import not_
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from installcast.model import CrossEncoder, FactorTerm, FieldCodes, ListEncoder, Model, TableTerm
from installcast.model.terms import summed_vectors
from installcast.serving.kernels import FACTORS_A_PASS, Indices, Integers, PackedAds, PackedTerms
from installcast.solver.kernels import Doubles

_WELL_FILLED = 0.25  # beyond which adding a whole row as vectors is quicker than adding its entries one by one

# The kernels number the tasks in this order. To them, the size of a payment is one more task.
Task = Literal["ctr", "cvr", "value", "size"]
Models = Mapping[Task, Model]
# Each model encodes a field in its own way, so a field is named together with its task.
TaskField = tuple[Task, str]


class TermPacker:
    """Packs the terms that need no other codes than those of `fields`, which will be given in that order.

    Of factors it packs the vectors of those fields.
    """

    def __init__(self, models: Models, fields: Sequence[TaskField]) -> None:
        self._place = {field: position for position, field in enumerate(fields)}
        self.sizes = [models[task].encoders[name].size for task, name in fields]  # of each column of codes
        self._pairs: list[tuple[int, int, int, int]] = []
        self._row_starts: list[Integers] = []
        self._lasts: list[Indices] = []
        self._layout: list[tuple[int, int, int]] = []
        self._vectors: list[tuple[int, int, int, int]] = []
        self._weights: list[NDArray[Any]] = []
        self._tasks = list(models)
        self.factors: list[tuple[Task, FactorTerm, int]] = []  # each with its first place in a row's sums
        for task, model in models.items():
            for term in model.terms:
                if isinstance(term, FactorTerm):
                    self._add_factors(task, term)
                elif all((task, name) in self._place for name in term.fields):
                    self.add_table(task, term)

    def add_table(self, task: Task, term: TableTerm) -> None:
        column = self.column(task, term.fields, term.cross)
        self._layout.append((self._tasks.index(task), column, self._added(term.weights)))

    def _add_factors(self, task: Task, term: FactorTerm) -> None:
        start = sum(2 * other.rank for _, other, _ in self.factors)
        self.factors.append((task, term, start))
        for side, first in ((term.request, start), (term.ad, start + term.rank)):
            for name, vectors in side.items():
                if (task, name) in self._place:
                    self._vectors.append((self._place[task, name], self._added(vectors), first, term.rank))

    def _added(self, weights: NDArray[Any]) -> int:
        self._weights.append(weights.ravel())
        return sum(map(len, self._weights[:-1]))

    def column(self, task: Task, fields: Sequence[str], cross: CrossEncoder | None) -> int:
        """The column of codes that holds a field's code, or else a new one for a cross's."""
        last = self._place[task, fields[-1]]
        if cross is None:
            return last
        first, start = self.column(task, fields[:-1], cross.prefix), sum(map(len, self._lasts))
        self._pairs.append((first, last, sum(map(len, self._row_starts)), start))
        self._row_starts.append(_row_starts(cross.keys >> 32, self.sizes[first]) + start)
        self._lasts.append(cross.keys.astype(np.uint32))  # the low half
        self.sizes.append(cross.size)
        return len(self.sizes) - 1

    def packed(self) -> PackedTerms:
        factors = [(self._tasks.index(task), start, term.rank) for task, term, start in self.factors]
        return PackedTerms(
            fields=len(self._place),
            pairs=np.array(self._pairs, np.int64).reshape(-1, 4),
            row_starts=_joined(self._row_starts, np.int64),
            lasts=_joined(self._lasts, np.uint32),
            layout=np.array(self._layout, np.int64).reshape(-1, 3),
            factors=np.array(factors, np.int64).reshape(-1, 3),
            vectors=np.array(self._vectors, np.int64).reshape(-1, 4),
            weights=_joined(self._weights, np.float64),
        )


@dataclass(frozen=True)
class _MixedCross:
    """A cross of request fields with ad fields."""

    task: Task
    term: TableTerm
    ad_side: tuple[str, ...]

    @property
    def ad_fields(self) -> tuple[Task, tuple[str, ...]]:
        return self.task, self.ad_side

    def entries(self) -> tuple[dict[str, Integers], Doubles]:
        """Each known combination's codes, and its gain over the weight of an unknown one."""
        assert self.term.cross is not None
        codes = dict(zip(self.term.fields, self.term.cross.field_codes(), strict=True))
        return codes, np.subtract(self.term.weights[1:], self.term.weights[0], dtype=np.float64)

    def strength(self) -> float:
        """The weight's mean square, guessing frequencies from the codes, which put the commonest first."""
        codes, gains = self.entries()
        squares = gains**2
        for column in codes.values():
            squares /= np.maximum(column, 1)
        return float(squares.sum())


def pack_ads(
    models: Models,
    requests: TermPacker,
    ad_codes: Mapping[Task, Mapping[str, FieldCodes]],
    values: Doubles,
    in_ecpm: NDArray[np.bool_],
    folded_crosses: int | None,
) -> PackedAds:
    """Sum all that depends on the ad alone, and keep of each other cross the entries that these ads can meet.

    Crosses may add columns and terms to `requests`, so pack those afterwards.
    """
    tasks, margins = list(models), np.empty((len(models), len(values)))
    listed: list[_MixedCross] = []
    folded: list[_MixedCross] = []
    deferred: list[_MixedCross] = []
    for number, (task, model) in enumerate(models.items()):
        margins[number], mixed = _split_terms(task, model, requests, ad_codes[task], len(values))
        has_list = [any(ad_codes[task][name].ndim == 2 for name in cross.ad_side) for cross in mixed]
        listed += compress(mixed, has_list)
        mixed = list(compress(mixed, map(not_, has_list)))
        if folded_crosses:
            mixed.sort(key=lambda cross: -cross.strength())
        cut = len(mixed) if folded_crosses is None else folded_crosses
        folded += mixed[:cut]
        deferred += mixed[cut:]

    folded_columns = sorted({cross.ad_fields for cross in folded}, key=lambda each: (tasks.index(each[0]), each[1]))
    columns = list(dict.fromkeys([*folded_columns, *(cross.ad_fields for cross in (*deferred, *listed))]))
    slots = _Slots(columns, ad_codes, len(values))
    crosses, row_starts, row_slots, row_weights = [], [], [], []
    start = first_row = 0
    for number, cross in enumerate((*folded, *listed, *deferred)):
        column, (codes, gains) = columns.index(cross.ad_fields), cross.entries()
        encoder = slots.encoders[column]
        met = encoder.encode(*_as_cross([codes.pop(name) for name in cross.ad_side])).astype(np.int64) - 1
        source, request_codes = _request_column(cross.task, codes, requests)
        rows, met, gains = _entries(request_codes, met, gains, encoder.size - 1, number < len(folded) + len(listed))
        crosses.append((tasks.index(cross.task), source, first_row, column))
        row_starts.append(_row_starts(rows, requests.sizes[source]) + start)
        row_slots.append((met + slots.firsts[column]).astype(np.uint32))
        row_weights.append(gains)
        start, first_row = start + len(rows), first_row + len(row_starts[-1])
    all_folded = len(folded) + len(listed)
    crosses[:all_folded] = sorted(crosses[:all_folded])
    factors, vectors = _ad_vectors(requests, ad_codes, margins)
    return PackedAds(
        margins=margins,
        values=values,
        in_ecpm=in_ecpm,
        slots=slots.single,
        task_starts=_row_starts(np.array([tasks.index(task) for task, _ in folded_columns], np.int64), len(tasks)),
        crosses=np.array(crosses, np.int64).reshape(-1, 4),
        first_slots=np.array(slots.firsts, np.int64),
        row_starts=_joined(row_starts, np.int64),
        row_slots=_joined(row_slots, np.uint32),
        row_weights=_joined(row_weights, np.float64),
        list_starts=slots.listed.indptr.astype(np.int64),
        list_slots=slots.listed.indices.astype(np.uint32),
        list_multipliers=slots.listed.data,
        factors=factors,
        vectors=vectors,
        folded_crosses=all_folded,
    )


class _Slots:
    """Numbers the values that the ads have in each column, which is the ad's side of a cross. Lists come last."""

    def __init__(
        self,
        columns: Sequence[tuple[Task, tuple[str, ...]]],
        ad_codes: Mapping[Task, Mapping[str, FieldCodes]],
        ads: int,
    ) -> None:
        self.encoders: list[CrossEncoder] = []
        self.firsts = [0]
        single, rows, slots, multipliers = [], [], [], []
        for task, names in columns:
            given = _as_cross([ad_codes[task][name] for name in names])
            self.encoders.append(CrossEncoder.learn(*given, min_count=1))
            codes, first = self.encoders[-1].encode(*given), self.firsts[-1]
            self.firsts.append(first + self.encoders[-1].size - 1)
            if isinstance(codes, sparse.csr_array):
                rows.append(codes.tocoo().row + list(ad_codes).index(task) * ads)
                slots.append(codes.indices - 1 + first)
                multipliers.append(codes.data)
            else:
                single.append(codes.astype(np.int64) - 1 + first)
        self.single: Indices = np.array(single, np.uint32).reshape(len(single), ads).T.copy()
        entries = _joined(multipliers, np.float64), (_joined(rows, np.int64), _joined(slots, np.int64))
        self.listed = sparse.csr_array(entries, shape=(len(ad_codes) * ads, self.firsts[-1]))


def _ad_vectors(
    requests: TermPacker, ad_codes: Mapping[Task, Mapping[str, FieldCodes]], margins: Doubles
) -> tuple[Integers, Doubles]:
    """`factors` and `vectors` of PackedAds. Adds to `margins` what the ad gives with no request.

    Training's sides need not be these: the catalogue may lack a field of the ad's side, or have one of the request's.
    """
    factors, vectors = [], [np.zeros((0, margins.shape[1]))]
    for task, term, start in requests.factors:
        number, codes, sums = list(ad_codes).index(task), ad_codes[task], []
        for side, other in ((term.ad, start), (term.request, start + term.rank)):
            if own := {name: each for name, each in side.items() if name in codes}:
                sums.append(summed_vectors(own, codes).T)
                factors += [(number, other + factor) for factor in range(term.rank)]
        if len(sums) == 2:
            margins[number] += (sums[0] * sums[1]).sum(axis=0)
        padding = -len(factors) % FACTORS_A_PASS
        factors += [(number, start)] * padding
        vectors += [*sums, np.zeros((padding, margins.shape[1]))]
    return np.array(factors, np.int64).reshape(-1, 2), np.ascontiguousarray(np.concatenate(vectors))


def _as_cross(columns: Sequence[FieldCodes]) -> Sequence[FieldCodes]:
    """Crossed with a constant, a lone field's codes are numbered as those of several fields are."""
    return columns if len(columns) > 1 else [np.zeros(columns[0].shape[0], np.uint8), *columns]


def _request_column(task: Task, codes: Mapping[str, Integers], requests: TermPacker) -> tuple[int, Integers]:
    """The column of codes that picks a cross's row, and that code for each of its entries."""
    given = list(codes.values())
    encoder = CrossEncoder.learn(*given, min_count=1) if len(given) > 1 else None
    column = requests.column(task, tuple(codes), encoder)
    return column, encoder.encode(*given).astype(np.int64) if encoder else given[0]


def _entries(
    rows: Integers, slots: Integers, gains: Doubles, width: int, padded: bool
) -> tuple[Integers, Integers, Doubles]:
    """Those with a slot and a gain, in rising order. Padding fills the gaps of well-filled rows with zeros."""
    kept = (slots >= 0) & (gains != 0)
    rows = rows[kept]
    given = cells = rows << 32 | slots[kept]
    if padded:
        filled = np.flatnonzero(np.bincount(rows) > width * _WELL_FILLED)
        cells = np.append(given[~np.isin(rows, filled)], filled[:, None] << 32 | np.arange(width))
    cells, weights = np.sort(cells), np.zeros(len(cells))
    weights[np.searchsorted(cells, given)] = gains[kept]
    return cells >> 32, cells & 0xFFFFFFFF, weights


def _split_terms(
    task: Task, model: Model, requests: TermPacker, ad_codes: Mapping[str, FieldCodes], ads: int
) -> tuple[Doubles, list[_MixedCross]]:
    """The ads' margins from the tables, with each mixed cross at the weight of an unknown combination."""
    margins, mixed = np.full(ads, sum(model.intercepts), np.float64), []
    for term in model.terms:
        ad_side = tuple(sorted(name for name in term.fields if name in ad_codes))
        if isinstance(term, FactorTerm) or not ad_side:
            continue
        if len(ad_side) == len(term.fields):
            margins += term.margins(ad_codes)
            continue
        mixed.append(_MixedCross(task, term, ad_side))
        # A list has that weight once for each value, so it is a plain term of the list's.
        name = next((name for name in term.fields if isinstance(model.encoders[name], ListEncoder)), ad_side[0])
        unknown = TableTerm((name,), term.step, np.full(model.encoders[name].size, term.weights[0]))
        if name in ad_codes:
            margins += unknown.margins(ad_codes)
        else:
            requests.add_table(task, unknown)
    return margins, mixed


def _row_starts(rising_codes: Integers, size: int) -> Integers:
    return np.searchsorted(rising_codes, np.arange(size + 1))


def _joined(parts: Iterable[NDArray[Any]], kind: DTypeLike) -> NDArray[Any]:
    return np.concatenate([*parts, np.zeros(0, kind)]).astype(kind, copy=False)
