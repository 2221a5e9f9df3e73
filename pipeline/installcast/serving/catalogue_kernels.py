"""Compiled scoring of a catalogue, for any number of tasks and crosses of any number of fields.

Once the request is known, a cross of request fields with ad fields is one row of a sparse matrix. The first pass
*folds* such rows: it adds them into one table for each ad field, or set of them, so an ad costs one read a table
however many crosses there are. Factors cost an ad one dot product, also in the first pass.
Crosses that are not folded are left to step 2, which looks each up for each of the best N1 ads.

`packed` is a `OneArgument` of `PackedTerms`, `PackedAds` and `RoundedRows`.
"""

import math
from typing import Any

import numpy as np
from numpy import float32, uint64
from numpy.typing import NDArray

from installcast.serving.kernels import (
    FACTORS_A_PASS,
    Indices,
    Integers,
    PackedAds,
    RowCodes,
    list_multiplier,
    own_margins,
    row_codes,
)
from installcast.serving.one_argument import Record, contents_of
from installcast.solver.kernels import Doubles, Singles, inner_kernel, kernel

# With fewer than one ad in this many eligible, filling tables for the whole catalogue costs more than it saves.
_SPARSE_ELIGIBILITY = 64
# Likewise for taking the dot products of the whole catalogue, which is done as vectors.
_SPARSE_FOR_FACTORS = 4


@kernel
def first_bounds(packed: Record, given: Integers, ads: Indices) -> Singles:
    """A close upper bound on the eCPM that the ads have without the crosses left to step 2."""
    terms, demand, _ = contents_of(packed)
    request = row_codes(terms, given)[0]
    shared, sums = own_margins(terms, request, len(demand.margins))
    return _ecpm_bounds(demand, _first_margins(demand, request, shared, sums, ads), ads)


@kernel
def all_margins(packed: Record, given: Integers, ads: Indices) -> Doubles:
    """Tasks x ads, with every cross."""
    terms, demand, _ = contents_of(packed)
    request = row_codes(terms, given)[0]
    shared, sums = own_margins(terms, request, len(demand.margins))
    margins = _first_margins(demand, request, shared, sums, ads)
    if demand.folded_crosses < len(demand.crosses):
        look_up(demand, demand.crosses[demand.folded_crosses :], request, ads, margins)
    return margins


@kernel
def best_ads(packed: Record, given: Integers, ads: Indices, n1: int, best: Doubles) -> int:
    """Fills the zeros of `best` with rows of ad, each task's probability and eCPM, the best first, and counts them.

    `ads` are distinct and in rising order. A tie goes to the earlier ad.
    """
    terms, demand, _ = contents_of(packed)
    request = row_codes(terms, given)[0]
    shared, sums = own_margins(terms, request, len(demand.margins))
    margins = _first_margins(demand, request, shared, sums, ads)
    if demand.folded_crosses < len(demand.crosses):
        if n1 < len(ads):
            margins, ads = _shortlist(_ecpm_bounds(demand, margins, ads), margins, ads, n1)
        look_up(demand, demand.crosses[demand.folded_crosses :], request, ads, margins)
    return best_of(demand, margins, _ecpm_bounds(demand, margins, ads), ads, best)


@inner_kernel
def best_of(demand: PackedAds, margins: Doubles, bounds: Singles, ads: Indices, best: Doubles) -> int:
    """As `best_ads`, from the ads' full margins and upper bounds on their eCPMs."""
    tasks, count, scored = len(margins), len(best), np.empty(best.shape[1])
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
    return found


@inner_kernel
def _first_margins(demand: PackedAds, request: RowCodes, shared: Doubles, sums: Doubles, ads: Indices) -> Doubles:
    if len(ads) * _SPARSE_FOR_FACTORS < len(demand.values):
        margins = some_ads(demand, shared, sums, ads)
    else:
        margins = _whole_catalogue(demand, shared, sums)
        if len(ads) < len(demand.values):
            margins = _chosen(margins, np.zeros(len(shared)), ads)
    folded = demand.crosses[: demand.folded_crosses]
    if len(ads) * _SPARSE_ELIGIBILITY < len(demand.values) and not len(demand.list_slots):
        look_up(demand, folded, request, ads, margins)
    elif len(folded):
        fold(demand, folded, request, ads, margins)
    return margins


@inner_kernel
def some_ads(demand: PackedAds, shared: Doubles, sums: Doubles, ads: Indices) -> Doubles:
    """Their margins without the mixed crosses."""
    factors, vectors, margins = demand.factors, demand.vectors, _chosen(demand.margins, shared, ads)
    for factor in range(len(factors)):
        task, of_request = factors[factor, 0], sums[factors[factor, 1]]
        for position in range(len(ads)):
            margins[task, position] += of_request * vectors[factor, ads[position]]
    return margins


@inner_kernel
def _chosen(of_catalogue: Doubles, shared: Doubles, ads: Indices) -> Doubles:
    margins = np.empty((len(shared), len(ads)))
    for task in range(len(shared)):
        own, summed, common = margins[task], of_catalogue[task], shared[task]
        for position in range(len(ads)):
            own[position] = summed[ads[position]] + common
    return margins


@inner_kernel
def _whole_catalogue(demand: PackedAds, shared: Doubles, sums: Doubles) -> Doubles:
    """Every ad's margins without the mixed crosses, in loops that are vectorised."""
    factors, vectors, margins = demand.factors, demand.vectors, np.empty(demand.margins.shape)
    for task in range(len(shared)):
        own, summed, common = margins[task], demand.margins[task], shared[task]
        for ad in range(len(own)):
            own[ad] = summed[ad] + common
    for first in range(0, len(factors), FACTORS_A_PASS):
        own, places, of_ads = margins[factors[first, 0]], factors[first:, 1], vectors[first:]
        a, b, c, d = sums[places[0]], sums[places[1]], sums[places[2]], sums[places[3]]
        for ad in range(len(own)):
            own[ad] += a * of_ads[0, ad] + b * of_ads[1, ad] + c * of_ads[2, ad] + d * of_ads[3, ad]
    return margins


@inner_kernel
def fold(demand: PackedAds, crosses: Integers, request: RowCodes, ads: Indices, margins: Doubles) -> None:
    """Adds the crosses to `margins`. Only the columns of slots to which they add something are read."""
    table, reached = np.zeros(demand.first_slots[-1]), np.zeros(len(demand.first_slots), np.bool_)
    row_starts, row_slots, row_weights = demand.row_starts, demand.row_slots, demand.row_weights
    starts, codes = request
    for cross in range(len(crosses)):
        low, high = starts[crosses[cross, 1]], starts[crosses[cross, 1] + 1]
        for place in range(low, high):
            row, multiplier = crosses[cross, 2] + codes[place], list_multiplier(high - low)
            start, length = uint64(row_starts[row]), uint64(row_starts[row + 1] - row_starts[row])
            last = start + length - uint64(1)
            reached[crosses[cross, 3]] |= length > 0
            if length and row_slots[last] - row_slots[start] == last - start:
                first = uint64(row_slots[start])
                for offset in range(length):  # a row with no gaps, which is added as vectors
                    table[first + offset] += multiplier * row_weights[start + offset]
            else:
                for entry in range(start, start + length):
                    table[row_slots[entry]] += multiplier * row_weights[entry]
    _add_slots(demand, table, reached, ads, margins)
    if len(demand.list_slots):
        _add_lists(demand, table, ads, margins)


@inner_kernel
def _add_slots(demand: PackedAds, table: Doubles, reached: NDArray[np.bool_], ads: Indices, margins: Doubles) -> None:
    slots, columns = demand.slots, np.empty(len(reached), np.uint32)
    for task in range(len(margins)):
        own, count = margins[task], 0
        for column in range(demand.task_starts[task], demand.task_starts[task + 1]):
            columns[count] = column
            count += reached[column]
        for position in range(len(ads) if count else 0):
            ad, gain = ads[position], 0.0
            for place in range(count):
                gain += table[slots[ad, columns[place]]]
            own[position] += gain


@inner_kernel
def _add_lists(demand: PackedAds, table: Doubles, ads: Indices, margins: Doubles) -> None:
    list_slots, list_multipliers = demand.list_slots, demand.list_multipliers
    for task in range(len(margins)):
        own, list_starts = margins[task], demand.list_starts[task * len(demand.values) :]
        for position in range(len(ads)):
            ad, gain = ads[position], 0.0
            for entry in range(uint64(list_starts[ad]), uint64(list_starts[ad + 1])):
                gain += list_multipliers[entry] * table[list_slots[entry]]
            own[position] += gain


@inner_kernel
def look_up(demand: PackedAds, crosses: Integers, request: RowCodes, ads: Indices, margins: Doubles) -> None:
    """Adds the crosses to `margins` ad by ad, which for a few ads is quicker than folding."""
    slots, first_slots, row_slots, row_weights = demand.slots, demand.first_slots, demand.row_slots, demand.row_weights
    wanted, found = np.empty((slots.shape[1], len(ads)), np.uint32), np.empty(len(ads), np.uint64)
    for position in range(len(ads)):
        for column in range(len(wanted)):
            wanted[column, position] = slots[ads[position], column]
    starts, codes = request
    for cross in range(len(crosses)):
        task, side = uint64(crosses[cross, 0]), uint64(crosses[cross, 3])
        low, high = starts[crosses[cross, 1]], starts[crosses[cross, 1] + 1]
        for place in range(low, high):
            row, multiplier = uint64(crosses[cross, 2] + codes[place]), list_multiplier(high - low)
            start = demand.row_starts[row]
            left = demand.row_starts[row + uint64(1)] - start
            if left == first_slots[side + uint64(1)] - first_slots[side]:  # a row with no gaps needs no search
                offset = start - first_slots[side]
                for position in range(len(ads)):
                    margins[task, position] += multiplier * row_weights[uint64(offset + wanted[side, position])]
            elif left:
                _search(row_slots, start, left, wanted[side], found)
                for position in range(len(ads)):
                    if row_slots[found[position]] == wanted[side, position]:
                        margins[task, position] += multiplier * row_weights[found[position]]


@inner_kernel
def _search(slots: Indices, start: int, left: int, wanted: Indices, found: NDArray[np.uint64]) -> None:
    """A binary search of one row for each ad. The ads take each step together, so that none waits on a read."""
    for position in range(len(found)):
        found[position] = start
    while left > 1:
        half = uint64(left >> 1)
        for position in range(len(found)):
            found[position] += half * uint64(slots[found[position] + half] <= wanted[position])
        left -= left >> 1


@inner_kernel
def _ecpm_bounds(demand: PackedAds, margins: Doubles, ads: Indices) -> Singles:
    bounds, counted = np.empty(len(ads), float32), np.empty(len(ads), float32)
    one, excess, least = float32(1), float32(1000.1), float32(1e-37)  # both cover rounding in single precision
    _gather(demand.values, ads, bounds)
    for position in range(len(ads)):
        bounds[position] *= excess
    for task in range(len(margins)):
        own = margins[task]
        _gather(demand.in_ecpm[task], ads, counted)  # first, which lets the next loop be vectorised
        for position in range(len(ads)):
            bounds[position] = bounds[position] / (one + counted[position] * _exp_from_below(-own[position])) + least
    return bounds


@inner_kernel
def _gather(of_catalogue: NDArray[Any], ads: Indices, into: Singles) -> None:
    if len(ads) == len(of_catalogue):
        for ad in range(len(ads)):
            into[ad] = of_catalogue[ad]
    else:
        for position in range(len(ads)):
            into[position] = of_catalogue[ads[position]]


@inner_kernel
def _exp_from_below(power: float) -> float32:
    """Within 0.2% up to a power of 10. Unlike the library's exp, it can be vectorised."""
    small, one = min(max(float32(power), float32(-40)), float32(40)) * float32(1 / 64), float32(1)
    result = one + small * (one + small * (float32(1 / 2) + small * float32(1 / 6)))
    for _ in range(6):
        result *= result
    return result


@inner_kernel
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
