"""Compiled scoring. Task 0 is CTR and task 1 is CVR. Nothing here checks bounds.

Once the request is known, a cross of a request field with an ad field is one row of a sparse matrix. The first pass
*folds* such rows: it adds them into one table for each ad field, so an ad costs one read a field however many crosses
there are. Crosses that are not folded are left to step 2, which looks each up for each of the best N1 ads.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32, uint64
from numpy.typing import NDArray

from installcast.solver.kernels import Doubles, Singles, kernel

Integers = NDArray[np.int64]
Indices = NDArray[np.uint32]  # unsigned, which spares each read the test for a negative index

CERTAIN = 60.0  # the margin of a task that has no model: its sigmoid is exactly 1
# With fewer than one ad in this many eligible, filling tables for the whole catalogue costs more than it saves.
_SPARSE_ELIGIBILITY = 64


class PackedTerms(NamedTuple):
    """Terms laid end to end. A cross is a sparse matrix with a row for each code of its first field."""

    layout: Integers  # a row a term: task, first field, second field or -1, its first weight, its first row
    row_starts: Integers
    seconds: Indices  # beside each weight of a cross, the code of its second field
    weights: Doubles


class PackedAds(NamedTuple):
    """A catalogue under a pair of models. A slot is one value of one crossed ad field of one task."""

    margins: Doubles  # 2 x ads: the intercepts and the sum of demand feature weights
    values: Doubles  # the bid, or the target CPI
    optimized: NDArray[np.bool_]
    slots: Indices  # ads x crossed fields: first CTR's folded fields, then CVR's, then the others
    crosses: Integers  # a row a cross, the folded first: task, request field, its first row, column of `slots`
    row_starts: Integers
    row_slots: Indices
    row_weights: Doubles
    slot_count: int
    folded_crosses: int
    ctr_fields: int
    cvr_fields: int


@kernel
def term_weights(terms: PackedTerms, codes: Integers) -> Doubles:
    """From rows x fields to rows x terms."""
    layout, row_starts, seconds, weights = terms
    found = np.empty((len(codes), len(layout)))
    for term in range(len(layout)):
        first, second, start = layout[term, 1], layout[term, 2], layout[term, 3]
        for row in range(len(codes)):
            entry = start + codes[row, first]
            if second >= 0:
                matrix_row, sought = layout[term, 4] + codes[row, first], codes[row, second]
                low, end = row_starts[matrix_row], row_starts[matrix_row + 1]
                entry = low + np.searchsorted(seconds[low:end], sought)
                entry = entry if entry < end and seconds[entry] == sought else start
            found[row, term] = weights[entry]
    return found


@kernel
def first_pass(terms: PackedTerms, demand: PackedAds, codes: Integers, ads: Indices) -> tuple[Doubles, Singles]:
    """The ads' margins without the crosses left to step 2, and a close upper bound on the eCPM that those give."""
    margins = _first_margins(terms, demand, codes, ads)
    return margins, _ecpm_bounds(demand, margins, ads)


@kernel
def best_ads(terms: PackedTerms, demand: PackedAds, codes: Integers, ads: Indices, n1: int, count: int) -> Doubles:
    """Up to `count` rows of ad, pCTR, pCVR and eCPM, the best first. A tie goes to the earlier of `ads`."""
    margins = _first_margins(terms, demand, codes, ads)
    if demand.folded_crosses < len(demand.crosses):
        if n1 < len(ads):
            margins, ads = _shortlist(_ecpm_bounds(demand, margins, ads), margins, ads, n1)
        _look_up(demand, demand.crosses[demand.folded_crosses :], codes, ads, margins)
    bounds = _ecpm_bounds(demand, margins, ads)
    best = np.zeros((count, 4))
    found, bar = 0, 0.0
    for position in range(len(ads)):
        if bounds[position] < bar:
            continue
        ad = ads[position]
        pctr, pcvr = 1 / (1 + math.exp(-margins[0, position])), 1 / (1 + math.exp(-margins[1, position]))
        ecpm = 1000 * pctr * (demand.values[ad] * pcvr if demand.optimized[ad] else demand.values[ad])
        if ecpm > bar:
            place = min(found, count - 1)
            while place and best[place - 1, 3] < ecpm:
                for column in range(4):
                    best[place, column] = best[place - 1, column]
                place -= 1
            best[place, 0], best[place, 1], best[place, 2], best[place, 3] = ad, pctr, pcvr, ecpm
            found, bar = min(found + 1, count), best[count - 1, 3]
    return best[:found]


@kernel
def _first_margins(terms: PackedTerms, demand: PackedAds, codes: Integers, ads: Indices) -> Doubles:
    shared, weights = np.zeros(2), term_weights(terms, codes.reshape(1, len(codes)))
    for term in range(len(terms.layout)):
        shared[terms.layout[term, 0]] += weights[0, term]
    margins = np.empty((2, len(ads)))
    for task in range(2):
        own, summed, common = margins[task], demand.margins[task], shared[task]
        for position in range(len(ads)):
            own[position] = summed[ads[position]] + common
    folded = demand.crosses[: demand.folded_crosses]
    if len(ads) * _SPARSE_ELIGIBILITY < len(demand.values):
        _look_up(demand, folded, codes, ads, margins)
    elif len(folded):
        _fold(demand, folded, codes, ads, margins)
    return margins


@kernel
def _fold(demand: PackedAds, crosses: Integers, codes: Integers, ads: Indices, margins: Doubles) -> None:
    table = np.zeros(demand.slot_count)
    slots, row_starts, row_slots, row_weights = demand.slots, demand.row_starts, demand.row_slots, demand.row_weights
    for cross in range(len(crosses)):
        row = crosses[cross, 2] + codes[crosses[cross, 1]]
        start, length = uint64(row_starts[row]), uint64(row_starts[row + 1] - row_starts[row])
        last = start + length - uint64(1)
        if length and row_slots[last] - row_slots[start] == last - start:
            first = uint64(row_slots[start])
            for offset in range(length):  # a row with no gaps, which is added as vectors
                table[first + offset] += row_weights[start + offset]
        else:
            for entry in range(start, start + length):
                table[row_slots[entry]] += row_weights[entry]
    middle, end = uint64(demand.ctr_fields), uint64(demand.ctr_fields + demand.cvr_fields)
    for position in range(len(ads)):
        ad, ctr, cvr = ads[position], 0.0, 0.0
        for column in range(middle):
            ctr += table[slots[ad, column]]
        for column in range(middle, end):
            cvr += table[slots[ad, column]]
        margins[0, position] += ctr
        margins[1, position] += cvr


@kernel
def _look_up(demand: PackedAds, crosses: Integers, codes: Integers, ads: Indices, margins: Doubles) -> None:
    """A binary search of each row for each ad. The ads take each step together, so that none waits on a read."""
    wanted, found = np.empty((demand.slots.shape[1], len(ads)), np.uint32), np.empty(len(ads), np.uint32)
    for position in range(len(ads)):
        for column in range(len(wanted)):
            wanted[column, position] = demand.slots[ads[position], column]
    for cross in range(len(crosses)):
        row = crosses[cross, 2] + codes[crosses[cross, 1]]
        start, end = demand.row_starts[row], demand.row_starts[row + 1]
        if start == end:
            continue
        slots, weights = demand.row_slots[start:end], demand.row_weights[start:end]
        own, sought, left = margins[crosses[cross, 0]], wanted[crosses[cross, 3]], end - start
        found[:] = 0
        while left > 1:
            half = np.uint32(left >> 1)
            for position in range(len(ads)):
                found[position] += half * np.uint32(slots[found[position] + half] <= sought[position])
            left -= int(half)
        for position in range(len(ads)):
            own[position] += weights[found[position]] * (slots[found[position]] == sought[position])


@kernel
def _ecpm_bounds(demand: PackedAds, margins: Doubles, ads: Indices) -> Singles:
    bounds, optimized = np.empty(len(ads), float32), np.empty(len(ads), float32)
    ctr, cvr, all_values, all_optimized = margins[0], margins[1], demand.values, demand.optimized
    # Gathered first, which lets the second loop be vectorised.
    for position in range(len(ads)):
        bounds[position], optimized[position] = all_values[ads[position]], all_optimized[ads[position]]
    one, excess, least = float32(1), float32(1000.1), float32(1e-37)  # both cover rounding in single precision
    for position in range(len(ads)):
        against_click, against_install = _exp_from_below(-ctr[position]), _exp_from_below(-cvr[position])
        odds = (one + against_click) * (one + optimized[position] * against_install)
        bounds[position] = excess * bounds[position] / odds + least
    return bounds


@kernel
def _exp_from_below(power: float) -> float32:
    """Within 0.2% up to a power of 10. Unlike the library's exp, it can be vectorised."""
    small, one = min(max(float32(power), float32(-40)), float32(40)) * float32(1 / 64), float32(1)
    result = one + small * (one + small * (float32(1 / 2) + small * float32(1 / 6)))
    for _ in range(6):
        result *= result
    return result


@kernel
def _shortlist(bounds: Singles, margins: Doubles, ads: Indices, n1: int) -> tuple[Doubles, Indices]:
    """The `n1` ads with the highest bounds and any that tie with the last, in their order."""
    # Positive floats sort as their bits do, so the cut is found a bit at a time by counting, which vectorises.
    bits, cut, kept = bounds.view(np.int32), np.int32(0), len(ads)
    for bit in range(30, -1, -1):
        trial, above = np.int32(cut | 1 << bit), np.int32(0)
        for position in range(len(bits)):
            above = np.int32(above + (bits[position] >= trial))
        if above >= n1:
            cut, kept = trial, int(above)
        if kept == n1:
            break
    positions, found = np.empty(kept + 1, np.uint32), 0
    for position in range(len(bits)):
        positions[found] = position
        found += bits[position] >= cut
    kept_margins, kept_ads = np.empty((2, kept)), np.empty(kept, np.uint32)
    for place in range(kept):
        source = positions[place]
        kept_ads[place] = ads[source]
        kept_margins[0, place], kept_margins[1, place] = margins[0, source], margins[1, source]
    return kept_margins, kept_ads
