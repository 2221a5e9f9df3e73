"""Laying a pair of models out as the flat arrays that the kernels read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from installcast.model import Codes, Model, Term
from installcast.schema.roles import Task
from installcast.serving.kernels import CERTAIN, Integers, PackedAds, PackedTerms
from installcast.solver.kernels import Doubles

TASKS: tuple[Task, ...] = ("ctr", "cvr")
_WELL_FILLED = 0.25  # beyond which adding a whole row as vectors is quicker than adding its entries one by one

Models = Mapping[Task, Model]
# The two models encode a field differently, so a field is named together with its task.
TaskField = tuple[Task, str]


def pack_terms(models: Models, fields: Sequence[TaskField]) -> PackedTerms:
    """The terms that need no other codes than those of `fields`, which will be given in that order."""
    place = {field: position for position, field in enumerate(fields)}
    layout, row_starts, seconds, weights = [], [], [], []
    start = first_row = 0
    for task, model in models.items():
        for term in model.terms:
            if any((task, name) not in place for name in term.fields):
                continue
            second = place[task, term.fields[1]] if term.cross else -1
            layout.append((TASKS.index(task), place[task, term.fields[0]], second, start, first_row))
            weights.append(term.weights)
            seconds.append(np.zeros(len(term.weights), np.uint32))
            if term.cross:
                firsts, seconds[-1][1:] = term.cross.field_codes()
                row_starts.append(_row_starts(firsts, model.encoders[term.fields[0]].size) + start + 1)
                first_row += len(row_starts[-1])
            start += len(term.weights)
    return PackedTerms(
        np.array(layout, np.int64).reshape(-1, 5),
        _joined(row_starts, np.int64),
        _joined(seconds, np.uint32),
        _joined(weights, np.float64),
    )


@dataclass(frozen=True)
class _MixedCross:
    """A cross of a request field with an ad field."""

    task: Task
    request_field: str
    ad_field: str
    request_codes: Integers
    ad_codes: Integers
    gains: Doubles  # over the weight of an unknown pair

    @property
    def strength(self) -> float:
        """The weight's mean square, guessing each pair's frequency from its codes, which put the commonest first."""
        return float(np.sum(self.gains**2 / np.maximum(self.request_codes, 1) / np.maximum(self.ad_codes, 1)))


def pack_ads(
    models: Models,
    request_fields: Sequence[TaskField],
    ad_codes: Mapping[TaskField, Codes],
    values: Doubles,
    optimized: NDArray[np.bool_],
    folded_crosses: int | None,
) -> PackedAds:
    """Sum all that depends on the ad alone, and keep of each other cross the pairs that these ads can meet."""
    margins = np.full((2, len(values)), CERTAIN)
    folded: list[_MixedCross] = []
    deferred: list[_MixedCross] = []
    for task, model in models.items():
        own = {name: codes for (owner, name), codes in ad_codes.items() if owner == task}
        margins[TASKS.index(task)], mixed = _split_terms(task, model, own, len(values))
        mixed.sort(key=lambda cross: -cross.strength)
        cut = len(mixed) if folded_crosses is None else folded_crosses
        folded += mixed[:cut]
        deferred += mixed[cut:]

    folded_fields = sorted({(cross.task, cross.ad_field) for cross in folded})
    columns = list(dict.fromkeys([*folded_fields, *((cross.task, cross.ad_field) for cross in deferred)]))
    slots, slot_of_code, slot_count = np.empty((len(values), len(columns)), np.uint32), [], 0
    for column, (task, name) in enumerate(columns):
        present = np.unique(ad_codes[task, name])
        slot_of_code.append(np.full(models[task].encoders[name].size, -1))
        slot_of_code[-1][present] = slot_count + np.arange(len(present))
        slots[:, column] = slot_of_code[-1][ad_codes[task, name]]
        slot_count += len(present)

    crosses, row_starts, row_slots, row_weights = [], [], [], []
    start = first_row = 0
    for number, cross in enumerate((*folded, *deferred)):
        column, source = columns.index((cross.task, cross.ad_field)), (cross.task, cross.request_field)
        rows, met, gains = _entries(cross, slot_of_code[column], padded=number < len(folded))
        height = models[cross.task].encoders[cross.request_field].size
        crosses.append((TASKS.index(cross.task), request_fields.index(source), first_row, column))
        row_starts.append(_row_starts(rows, height) + start)
        row_slots.append(met)
        row_weights.append(gains)
        start, first_row = start + len(rows), first_row + height + 1
    ctr_fields = sum(task == "ctr" for task, _ in folded_fields)
    return PackedAds(
        margins=margins,
        values=values,
        optimized=optimized,
        slots=slots,
        crosses=np.array(crosses, np.int64).reshape(-1, 4),
        row_starts=_joined(row_starts, np.int64),
        row_slots=_joined(row_slots, np.uint32),
        row_weights=_joined(row_weights, np.float64),
        slot_count=slot_count,
        folded_crosses=len(folded),
        ctr_fields=ctr_fields,
        cvr_fields=len(folded_fields) - ctr_fields,
    )


def _entries(cross: _MixedCross, slot_of_code: Integers, padded: bool) -> tuple[Integers, Integers, Doubles]:
    """Request codes, slots and gains, in rising order. Padding fills the gaps of well-filled rows with zeros."""
    kept = (slot_of_code[cross.ad_codes] >= 0) & (cross.gains != 0)
    rows, slots = cross.request_codes[kept], slot_of_code[slot_of_code >= 0]
    given = cells = rows << 32 | slot_of_code[cross.ad_codes[kept]]
    if padded:
        filled = np.flatnonzero(np.bincount(rows) > len(slots) * _WELL_FILLED)
        cells = np.append(given[~np.isin(rows, filled)], filled[:, None] << 32 | slots)
    cells, gains = np.sort(cells), np.zeros(len(cells))
    gains[np.searchsorted(cells, given)] = cross.gains[kept]
    return cells >> 32, cells & 0xFFFFFFFF, gains


def _split_terms(
    task: Task, model: Model, ad_codes: Mapping[str, Codes], ads: int
) -> tuple[Doubles, list[_MixedCross]]:
    margins, mixed = np.full(ads, sum(model.intercepts), np.float64), []
    for term in model.terms:
        of_ad = [name in ad_codes for name in term.fields]
        if all(of_ad):
            margins += term.weights.take(term.codes(ad_codes))
        elif any(of_ad):
            margins += term.weights[0]
            mixed.append(_mixed_cross(task, term, ad_side=of_ad.index(True)))
    return margins, mixed


def _mixed_cross(task: Task, term: Term, ad_side: int) -> _MixedCross:
    assert term.cross is not None
    pairs, other = term.cross.field_codes(), 1 - ad_side
    gains = term.weights[1:] - term.weights[0]
    return _MixedCross(task, term.fields[other], term.fields[ad_side], pairs[other], pairs[ad_side], gains)


def _row_starts(rising_codes: Integers, size: int) -> Integers:
    return np.searchsorted(rising_codes, np.arange(size + 1))


def _joined(parts: Iterable[NDArray[Any]], kind: DTypeLike) -> NDArray[Any]:
    return np.concatenate([*parts, np.zeros(0, kind)]).astype(kind, copy=False)
