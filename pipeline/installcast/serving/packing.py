"""Laying the models of any tasks out as the flat arrays that the kernels read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from installcast.model import Codes, CrossEncoder, Model, Term
from installcast.schema.roles import Task
from installcast.serving.kernels import Integers, PackedAds, PackedTerms
from installcast.solver.kernels import Doubles

_WELL_FILLED = 0.25  # beyond which adding a whole row as vectors is quicker than adding its entries one by one

Models = Mapping[Task, Model]  # the kernels number the tasks in this order
# Each model encodes a field in its own way, so a field is named together with its task.
TaskField = tuple[Task, str]


class TermPacker:
    """Packs the terms that need no other codes than those of `fields`, which will be given in that order."""

    def __init__(self, models: Models, fields: Sequence[TaskField]) -> None:
        self._place = {field: position for position, field in enumerate(fields)}
        self.sizes = [models[task].encoders[name].size for task, name in fields]  # of each column of codes
        self._pairs: list[tuple[int, int, int, int]] = []
        self._row_starts: list[Integers] = []
        self._lasts: list[Integers] = []
        self._layout: list[tuple[int, int, int]] = []
        self._weights: list[Doubles] = []
        for number, (task, model) in enumerate(models.items()):
            for term in model.terms:
                if all((task, name) in self._place for name in term.fields):
                    column = self.column(task, term.fields, term.cross)
                    self._layout.append((number, column, sum(map(len, self._weights))))
                    self._weights.append(term.weights)

    def column(self, task: Task, fields: Sequence[str], cross: CrossEncoder | None) -> int:
        """The column of codes that holds a field's code, or else a new one for a cross's."""
        last = self._place[task, fields[-1]]
        if cross is None:
            return last
        first, start = self.column(task, fields[:-1], cross.prefix), sum(map(len, self._lasts))
        self._pairs.append((first, last, sum(map(len, self._row_starts)), start))
        self._row_starts.append(_row_starts(cross.keys >> 32, self.sizes[first]) + start)
        self._lasts.append(cross.keys & 0xFFFFFFFF)
        self.sizes.append(cross.size)
        return len(self.sizes) - 1

    def packed(self) -> PackedTerms:
        return PackedTerms(
            pairs=np.array(self._pairs, np.int64).reshape(-1, 4),
            row_starts=_joined(self._row_starts, np.int64),
            lasts=_joined(self._lasts, np.uint32),
            layout=np.array(self._layout, np.int64).reshape(-1, 3),
            weights=_joined(self._weights, np.float64),
        )


@dataclass(frozen=True)
class _MixedCross:
    """A cross of request fields with ad fields. Each side has its fields' codes behind each of `gains`."""

    task: Task
    request_side: Mapping[str, Integers]
    ad_side: Mapping[str, Integers]
    gains: Doubles  # over the weight of an unknown combination

    @property
    def ad_fields(self) -> tuple[Task, tuple[str, ...]]:
        return self.task, tuple(self.ad_side)

    @property
    def strength(self) -> float:
        """The weight's mean square, guessing frequencies from the codes, which put the commonest first."""
        squares = self.gains**2
        for codes in (*self.request_side.values(), *self.ad_side.values()):
            squares = squares / np.maximum(codes, 1)
        return float(squares.sum())


def pack_ads(
    models: Models,
    requests: TermPacker,
    ad_codes: Mapping[TaskField, Codes],
    values: Doubles,
    in_ecpm: NDArray[np.bool_],
    folded_crosses: int | None,
) -> PackedAds:
    """Sum all that depends on the ad alone, and keep of each other cross the entries that these ads can meet.

    A cross with several fields on the request's side adds a column to `requests`, so pack those afterwards.
    """
    tasks, margins = list(models), np.empty((len(models), len(values)))
    folded: list[_MixedCross] = []
    deferred: list[_MixedCross] = []
    for number, (task, model) in enumerate(models.items()):
        own = {name: codes for (owner, name), codes in ad_codes.items() if owner == task}
        margins[number], mixed = _split_terms(task, model, own, len(values))
        mixed.sort(key=lambda cross: -cross.strength)
        cut = len(mixed) if folded_crosses is None else folded_crosses
        folded += mixed[:cut]
        deferred += mixed[cut:]

    folded_columns = sorted({cross.ad_fields for cross in folded}, key=lambda each: (tasks.index(each[0]), each[1]))
    columns = list(dict.fromkeys([*folded_columns, *(cross.ad_fields for cross in deferred)]))
    slots, encoders, first_slots = np.empty((len(values), len(columns)), np.uint32), [], [0]
    for column, (task, names) in enumerate(columns):
        given = _as_cross([ad_codes[task, name] for name in names])
        encoders.append(CrossEncoder.learn(*given, min_count=1))
        slots[:, column] = encoders[-1].encode(*given).astype(np.int64) - 1 + first_slots[-1]
        first_slots.append(first_slots[-1] + encoders[-1].size - 1)

    crosses, row_starts, row_slots, row_weights = [], [], [], []
    start = first_row = 0
    for number, cross in enumerate((*folded, *deferred)):
        column, (source, request_codes) = columns.index(cross.ad_fields), _request_column(cross, requests)
        met = encoders[column].encode(*_as_cross(list(cross.ad_side.values()))).astype(np.int64) - 1
        rows, met, gains = _entries(request_codes, met, cross.gains, encoders[column].size - 1, number < len(folded))
        crosses.append((tasks.index(cross.task), source, first_row, column))
        row_starts.append(_row_starts(rows, requests.sizes[source]) + start)
        row_slots.append(met + first_slots[column])
        row_weights.append(gains)
        start, first_row = start + len(rows), first_row + len(row_starts[-1])
    return PackedAds(
        margins=margins,
        values=values,
        in_ecpm=in_ecpm,
        slots=slots,
        task_starts=_row_starts(np.array([tasks.index(task) for task, _ in folded_columns], np.int64), len(tasks)),
        crosses=np.array(crosses, np.int64).reshape(-1, 4),
        row_starts=_joined(row_starts, np.int64),
        row_slots=_joined(row_slots, np.uint32),
        row_weights=_joined(row_weights, np.float64),
        slot_count=first_slots[-1],
        folded_crosses=len(folded),
    )


def _as_cross(columns: Sequence[Codes]) -> Sequence[Codes]:
    """Crossed with a constant, a lone field's codes are numbered as those of several fields are."""
    return columns if len(columns) > 1 else [np.zeros(len(columns[0]), np.uint8), *columns]


def _request_column(cross: _MixedCross, requests: TermPacker) -> tuple[int, Integers]:
    """The column of codes that picks the cross's row, and that code for each of its gains."""
    codes = list(cross.request_side.values())
    encoder = CrossEncoder.learn(*codes, min_count=1) if len(codes) > 1 else None
    column = requests.column(cross.task, tuple(cross.request_side), encoder)
    return column, encoder.encode(*codes).astype(np.int64) if encoder else codes[0]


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
    task: Task, model: Model, ad_codes: Mapping[str, Codes], ads: int
) -> tuple[Doubles, list[_MixedCross]]:
    margins, mixed = np.full(ads, sum(model.intercepts), np.float64), []
    for term in model.terms:
        of_ad = [name in ad_codes for name in term.fields]
        if all(of_ad):
            margins += term.margins(ad_codes)
        elif any(of_ad):
            margins += term.weights[0]
            mixed.append(_mixed_cross(task, term, of_ad))
    return margins, mixed


def _mixed_cross(task: Task, term: Term, of_ad: Sequence[bool]) -> _MixedCross:
    assert term.cross is not None
    codes = dict(zip(term.fields, term.cross.field_codes(), strict=True))
    ad_side = {name: codes.pop(name) for name in sorted(compress(term.fields, of_ad))}
    return _MixedCross(task, codes, ad_side, term.weights[1:] - term.weights[0])


def _row_starts(rising_codes: Integers, size: int) -> Integers:
    return np.searchsorted(rising_codes, np.arange(size + 1))


def _joined(parts: Iterable[NDArray[Any]], kind: DTypeLike) -> NDArray[Any]:
    return np.concatenate([*parts, np.zeros(0, kind)]).astype(kind, copy=False)
