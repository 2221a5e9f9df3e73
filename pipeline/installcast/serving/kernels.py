"""Compiled scoring, for any number of tasks and crosses of any number of fields. Nothing here checks bounds.

Once the request is known, a cross of request fields with ad fields is one row of a sparse matrix. The first pass
*folds* such rows: it adds them into one table for each ad field, or set of them, so an ad costs one read a table
however many crosses there are.
Crosses that are not folded are left to step 2, which looks each up for each of the best N1 ads.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32, uint64
from numpy.typing import NDArray

from installcast.solver.kernels import Doubles, Singles, kernel

Integers = NDArray[np.int64]
Indices = NDArray[np.uint32]  # unsigned, which spares each read the test for a negative index

# With fewer than one ad in this many eligible, filling tables for the whole catalogue costs more than it saves.
_SPARSE_ELIGIBILITY = 64


class PackedTerms(NamedTuple):
    """Terms laid end to end. Each reads one column of codes: the fields' come first, and then one for each pair.

    A pair crosses two earlier columns, so a cross of three fields is two pairs. It is a sparse matrix with a row for
    each code of its first column, and its own code is the entry's number from 1, or else 0.
    """

    pairs: Integers  # a row a pair: first column, last column, its first row, its first entry
    row_starts: Integers
    lasts: Indices  # each entry's code in the last column
    layout: Integers  # a row a term: task, column, its first weight
    weights: Doubles


class PackedAds(NamedTuple):
    """A catalogue under the tasks' models. A slot is one value of the ad's side of a cross, in one task."""

    margins: Doubles  # tasks x ads: the intercepts and the terms that read the ad alone
    values: Doubles  # the bid, or the target CPI
    in_ecpm: NDArray[np.bool_]  # tasks x ads: whether the task's probability multiplies the value
    slots: Indices  # ads x columns: first each task's folded columns, then the others
    task_starts: Integers  # where each task's folded columns start, and where the last end
    crosses: Integers  # a row a cross, the folded first: task, column of codes, its first row, column of `slots`
    row_starts: Integers
    row_slots: Indices
    row_weights: Doubles
    slot_count: int
    folded_crosses: int


@kernel
def with_pairs(terms: PackedTerms, field_codes: Integers) -> Integers:
    """From rows x fields to rows x columns of codes."""
    pairs, row_starts, lasts, fields = terms.pairs, terms.row_starts, terms.lasts, field_codes.shape[1]
    codes = np.empty((len(field_codes), fields + len(pairs)), np.int64)
    for row in range(len(codes)):
        for field in range(fields):
            codes[row, field] = field_codes[row, field]
        for pair in range(len(pairs)):
            matrix_row, sought = pairs[pair, 2] + codes[row, pairs[pair, 0]], codes[row, pairs[pair, 1]]
            low, end = row_starts[matrix_row], row_starts[matrix_row + 1]
            entry = low + np.searchsorted(lasts[low:end], sought)
            codes[row, fields + pair] = entry - pairs[pair, 3] + 1 if entry < end and lasts[entry] == sought else 0
    return codes


@kernel
def row_margins(terms: PackedTerms, codes: Integers, tasks: int) -> Doubles:
    """From rows x columns of codes to rows x tasks, without the intercepts."""
    layout, margins = terms.layout, np.zeros((len(codes), tasks))
    for row in range(len(codes)):
        for term in range(len(layout)):
            margins[row, layout[term, 0]] += terms.weights[layout[term, 2] + codes[row, layout[term, 1]]]
    return margins


@kernel
def first_pass(terms: PackedTerms, demand: PackedAds, fields: Integers, ads: Indices) -> tuple[Doubles, Singles]:
    """The ads' margins without the crosses left to step 2, and a close upper bound on the eCPM that those give."""
    margins = _first_margins(terms, demand, with_pairs(terms, fields.reshape(1, len(fields)))[0], ads)
    return margins, _ecpm_bounds(demand, margins, ads)


@kernel
def best_ads(terms: PackedTerms, demand: PackedAds, fields: Integers, ads: Indices, n1: int, count: int) -> Doubles:
    """Up to `count` rows of ad, each task's probability and eCPM, the best first. A tie goes to the earlier ad."""
    codes, tasks = with_pairs(terms, fields.reshape(1, len(fields)))[0], len(demand.margins)
    margins = _first_margins(terms, demand, codes, ads)
    if demand.folded_crosses < len(demand.crosses):
        if n1 < len(ads):
            margins, ads = _shortlist(_ecpm_bounds(demand, margins, ads), margins, ads, n1)
        _look_up(demand, demand.crosses[demand.folded_crosses :], codes, ads, margins)
    bounds = _ecpm_bounds(demand, margins, ads)
    best, scored = np.zeros((count, tasks + 2)), np.empty(tasks + 2)
    found, bar = 0, 0.0
    for position in range(len(ads)):
        if bounds[position] < bar:
            continue
        ad = ads[position]
        ecpm = 1000 * demand.values[ad]
        for task in range(tasks):
            scored[task + 1] = 1 / (1 + math.exp(-margins[task, position]))
            ecpm *= scored[task + 1] if demand.in_ecpm[task, ad] else 1.0
        if ecpm > bar:
            scored[0], scored[-1], place = ad, ecpm, min(found, count - 1)
            while place and best[place - 1, -1] < ecpm:
                for column in range(len(scored)):
                    best[place, column] = best[place - 1, column]
                place -= 1
            for column in range(len(scored)):
                best[place, column] = scored[column]
            found, bar = min(found + 1, count), best[count - 1, -1]
    return best[:found]


@kernel
def _first_margins(terms: PackedTerms, demand: PackedAds, codes: Integers, ads: Indices) -> Doubles:
    shared = row_margins(terms, codes.reshape(1, len(codes)), len(demand.margins))[0]
    margins = np.empty((len(shared), len(ads)))
    for task in range(len(shared)):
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
    for task in range(len(margins)):
        own, low, high = margins[task], uint64(demand.task_starts[task]), uint64(demand.task_starts[task + 1])
        for position in range(len(ads)):
            ad, gain = ads[position], 0.0
            for column in range(low, high):
                gain += table[slots[ad, column]]
            own[position] += gain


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
    bounds, counted, values = np.empty(len(ads), float32), np.empty(len(ads), float32), demand.values
    one, excess, least = float32(1), float32(1000.1), float32(1e-37)  # both cover rounding in single precision
    for position in range(len(ads)):
        bounds[position] = excess * float32(values[ads[position]])
    for task in range(len(margins)):
        own, in_ecpm = margins[task], demand.in_ecpm[task]
        for position in range(len(ads)):  # gathered first, which lets the next loop be vectorised
            counted[position] = in_ecpm[ads[position]]
        for position in range(len(ads)):
            bounds[position] = bounds[position] / (one + counted[position] * _exp_from_below(-own[position])) + least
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
    kept_margins, kept_ads = np.empty((len(margins), kept)), np.empty(kept, np.uint32)
    for place in range(kept):
        source = positions[place]
        kept_ads[place] = ads[source]
        for task in range(len(margins)):
            kept_margins[task, place] = margins[task, source]
    return kept_margins, kept_ads
