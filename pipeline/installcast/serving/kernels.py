"""Compiled scoring, for any number of tasks and crosses of any number of fields. Nothing here checks bounds.

Once the request is known, a cross of request fields with ad fields is one row of a sparse matrix. The first pass
*folds* such rows: it adds them into one table for each ad field, or set of them, so an ad costs one read a table
however many crosses there are. Factors cost an ad one dot product, also in the first pass.
Crosses that are not folded are left to step 2, which looks each up for each of the best N1 ads.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import typed
from numpy import float32, uint64
from numpy.typing import NDArray

from installcast.solver.kernels import Doubles, Singles, kernel

Integers = NDArray[np.int64]
Indices = NDArray[np.uint32]  # unsigned, which spares each read the test for a negative index

# With fewer than one ad in this many eligible, filling tables for the whole catalogue costs more than it saves.
_SPARSE_ELIGIBILITY = 64
# Likewise for taking the dot products of the whole catalogue, which is done as vectors.
_SPARSE_FOR_FACTORS = 4
FACTORS_A_PASS = 4  # a term's vectors are padded with zeros to a multiple of this


class PackedTerms(NamedTuple):
    """Terms laid end to end. Each reads one column of codes: the fields' come first, and then one for each pair.

    A pair crosses two earlier columns, so a cross of three fields is two pairs. It is a sparse matrix with a row for
    each code of its first column, and its own code is the entry's number from 1, or else 0.
    """

    fields: int
    pairs: Integers  # a row a pair: first column, last column, its first row, its first entry
    row_starts: Integers
    lasts: Indices  # each entry's code in the last column
    layout: Integers  # a row a term: task, column, its first weight
    # A row's vectors are summed into one array, in which a factor term has its request's side and then its ad's.
    factors: Integers  # a row a factor term: task, its first place in the sums, rank
    vectors: Integers  # a row for each of their fields: column, its first weight, its first place in the sums, rank
    weights: Doubles


class PackedAds(NamedTuple):
    """A catalogue under the tasks' models. A slot is one value of the ad's side of a cross, in one task."""

    margins: Doubles  # tasks x ads: the intercepts and the terms that read the ad alone
    values: Doubles  # what an impression is worth before the probabilities in `in_ecpm`
    in_ecpm: NDArray[np.bool_]  # tasks x ads: whether the task's probability multiplies the value
    slots: Indices  # ads x columns: first each task's folded columns, then the others
    task_starts: Integers  # where each task's folded columns start, and where the last end
    crosses: Integers  # a row a cross, the folded first: task, column of codes, its first row, column of `slots`
    row_starts: Integers
    row_slots: Indices
    row_weights: Doubles
    # Where the ad's side of a cross has a list, an ad has any number of slots. Such crosses are always folded.
    list_starts: Integers  # for each task, for each ad
    list_slots: Indices
    list_multipliers: Doubles
    factors: Integers  # for each row of `vectors`: task, the place in the request's sums that multiplies it
    vectors: Doubles  # factors x ads
    slot_count: int
    folded_crosses: int


Packed = Sequence[tuple[PackedTerms, PackedAds]]


@kernel
def as_one_argument(terms: PackedTerms, demand: PackedAds) -> Packed:
    """A typed list is passed to a kernel as one pointer, where a tuple's arrays are each converted on every call."""
    packed: Packed = typed.List([(terms, demand)])
    return packed


class RowCodes(NamedTuple):
    """One row's codes, column by column. A list, or a cross with one, has a code for each value."""

    starts: Integers
    codes: Integers


@kernel
def row_codes(terms: PackedTerms, given: Integers) -> tuple[RowCodes, int]:
    """Also says how much of `given` the row takes: a code for each field, or for a list -n and then its n codes."""
    fields, pairs, row_starts, lasts = terms.fields, terms.pairs, terms.row_starts, terms.lasts
    starts, taken = np.zeros(fields + len(pairs) + 1, np.int64), 0
    for field in range(fields):
        starts[field + 1] = starts[field] + max(-given[taken], 1)
        taken += 1 + max(-given[taken], 0)
    for pair in range(len(pairs)):
        first, last, column = pairs[pair, 0], pairs[pair, 1], fields + pair
        starts[column + 1] = starts[column] + (starts[first + 1] - starts[first]) * (starts[last + 1] - starts[last])
    codes, place = np.empty(starts[-1], np.int64), 0
    for position in range(taken):
        if given[position] >= 0:
            codes[place] = given[position]
            place += 1
    for pair in range(len(pairs)):
        for first in range(starts[pairs[pair, 0]], starts[pairs[pair, 0] + 1]):
            low, end = row_starts[pairs[pair, 2] + codes[first]], row_starts[pairs[pair, 2] + codes[first] + 1]
            for last in range(starts[pairs[pair, 1]], starts[pairs[pair, 1] + 1]):
                entry = low + np.searchsorted(lasts[low:end], codes[last])
                codes[place] = entry - pairs[pair, 3] + 1 if entry < end and lasts[entry] == codes[last] else 0
                place += 1
    return RowCodes(starts, codes), taken


@kernel
def _multiplier(values: int) -> float:
    """Of each of a column's codes, as `ListEncoder` has it."""
    return 1.0 if values == 1 else 1 / math.sqrt(values)


@kernel
def row_margins(terms: PackedTerms, given: Integers, rows: int, tasks: int) -> Doubles:
    """From rows of codes end to end to rows x tasks, without the intercepts."""
    margins = np.empty((rows, tasks))
    for row in range(rows):
        codes, taken = row_codes(terms, given)
        own, given = _own_margins(terms, codes, tasks)[0], given[taken:]
        for task in range(tasks):
            margins[row, task] = own[task]
    return margins


@kernel
def _own_margins(terms: PackedTerms, row: RowCodes, tasks: int) -> tuple[Doubles, Doubles]:
    """Each task's margin from the row's own fields, and the sums of their vectors."""
    layout, factors, vectors, weights = terms.layout, terms.factors, terms.vectors, terms.weights
    starts, codes = row
    margins, sums = np.zeros(tasks), np.zeros(factors[-1, 1] + 2 * factors[-1, 2] if len(factors) else 0)
    for term in range(len(layout)):
        low, high = starts[layout[term, 1]], starts[layout[term, 1] + 1]
        for place in range(low, high):
            margins[layout[term, 0]] += _multiplier(high - low) * weights[layout[term, 2] + codes[place]]
    for field in range(len(vectors)):
        low, high = starts[vectors[field, 0]], starts[vectors[field, 0] + 1]
        into, rank, multiplier = uint64(vectors[field, 2]), uint64(vectors[field, 3]), _multiplier(high - low)
        for place in range(low, high):
            first = uint64(vectors[field, 1] + codes[place] * vectors[field, 3])
            for factor in range(rank):
                sums[into + factor] += multiplier * weights[first + factor]
    for term in range(len(factors)):
        for place in range(factors[term, 1], factors[term, 1] + factors[term, 2]):
            margins[factors[term, 0]] += sums[place] * sums[place + factors[term, 2]]
    return margins, sums


@kernel
def first_bounds(packed: Packed, given: Integers, ads: Indices) -> Singles:
    """A close upper bound on the eCPM that the ads have without the crosses left to step 2."""
    terms, demand = packed[0]
    return _ecpm_bounds(demand, _first_margins(terms, demand, row_codes(terms, given)[0], ads), ads)


@kernel
def all_margins(packed: Packed, given: Integers, ads: Indices) -> Doubles:
    """Tasks x ads, with every cross."""
    terms, demand = packed[0]
    request = row_codes(terms, given)[0]
    margins = _first_margins(terms, demand, request, ads)
    if demand.folded_crosses < len(demand.crosses):
        _look_up(demand, demand.crosses[demand.folded_crosses :], request, ads, margins)
    return margins


@kernel
def best_ads(packed: Packed, given: Integers, ads: Indices, n1: int, count: int) -> Doubles:
    """Up to `count` rows of ad, each task's probability and eCPM, the best first. A tie goes to the earlier ad.

    `ads` are distinct and in rising order.
    """
    terms, demand = packed[0]
    request, tasks = row_codes(terms, given)[0], len(demand.margins)
    margins = _first_margins(terms, demand, request, ads)
    if demand.folded_crosses < len(demand.crosses):
        if n1 < len(ads):
            margins, ads = _shortlist(_ecpm_bounds(demand, margins, ads), margins, ads, n1)
        _look_up(demand, demand.crosses[demand.folded_crosses :], request, ads, margins)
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
def _first_margins(terms: PackedTerms, demand: PackedAds, request: RowCodes, ads: Indices) -> Doubles:
    shared, sums = _own_margins(terms, request, len(demand.margins))
    factors, vectors = demand.factors, demand.vectors
    if len(ads) * _SPARSE_FOR_FACTORS < len(demand.values):
        margins = _chosen(demand.margins, shared, ads)
        for factor in range(len(factors)):
            own, of_ads, of_request = margins[factors[factor, 0]], vectors[factor], sums[factors[factor, 1]]
            for position in range(len(ads)):
                own[position] += of_request * of_ads[ads[position]]
    else:
        margins = _whole_catalogue(demand, shared, sums)
        if len(ads) < len(demand.values):
            margins = _chosen(margins, np.zeros(len(shared)), ads)
    folded = demand.crosses[: demand.folded_crosses]
    if len(ads) * _SPARSE_ELIGIBILITY < len(demand.values) and not len(demand.list_slots):
        _look_up(demand, folded, request, ads, margins)
    elif len(folded):
        _fold(demand, folded, request, ads, margins)
    return margins


@kernel
def _chosen(of_catalogue: Doubles, shared: Doubles, ads: Indices) -> Doubles:
    margins = np.empty((len(shared), len(ads)))
    for task in range(len(shared)):
        own, summed, common = margins[task], of_catalogue[task], shared[task]
        for position in range(len(ads)):
            own[position] = summed[ads[position]] + common
    return margins


@kernel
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


@kernel
def _fold(demand: PackedAds, crosses: Integers, request: RowCodes, ads: Indices, margins: Doubles) -> None:
    table = np.zeros(demand.slot_count)
    slots, row_starts, row_slots, row_weights = demand.slots, demand.row_starts, demand.row_slots, demand.row_weights
    starts, codes = request
    for cross in range(len(crosses)):
        low, high = starts[crosses[cross, 1]], starts[crosses[cross, 1] + 1]
        for place in range(low, high):
            row, multiplier = crosses[cross, 2] + codes[place], _multiplier(high - low)
            start, length = uint64(row_starts[row]), uint64(row_starts[row + 1] - row_starts[row])
            last = start + length - uint64(1)
            if length and row_slots[last] - row_slots[start] == last - start:
                first = uint64(row_slots[start])
                for offset in range(length):  # a row with no gaps, which is added as vectors
                    table[first + offset] += multiplier * row_weights[start + offset]
            else:
                for entry in range(start, start + length):
                    table[row_slots[entry]] += multiplier * row_weights[entry]
    for task in range(len(margins)):
        own, left, right = margins[task], uint64(demand.task_starts[task]), uint64(demand.task_starts[task + 1])
        for position in range(len(ads)):
            ad, gain = ads[position], 0.0
            for column in range(left, right):
                gain += table[slots[ad, column]]
            own[position] += gain
    if len(demand.list_slots):
        _add_lists(demand, table, ads, margins)


@kernel
def _add_lists(demand: PackedAds, table: Doubles, ads: Indices, margins: Doubles) -> None:
    list_slots, list_multipliers = demand.list_slots, demand.list_multipliers
    for task in range(len(margins)):
        own, list_starts = margins[task], demand.list_starts[task * len(demand.values) :]
        for position in range(len(ads)):
            ad, gain = ads[position], 0.0
            for entry in range(uint64(list_starts[ad]), uint64(list_starts[ad + 1])):
                gain += list_multipliers[entry] * table[list_slots[entry]]
            own[position] += gain


@kernel
def _look_up(demand: PackedAds, crosses: Integers, request: RowCodes, ads: Indices, margins: Doubles) -> None:
    """A binary search of each row for each ad. The ads take each step together, so that none waits on a read."""
    wanted, found = np.empty((demand.slots.shape[1], len(ads)), np.uint32), np.empty(len(ads), np.uint32)
    for position in range(len(ads)):
        for column in range(len(wanted)):
            wanted[column, position] = demand.slots[ads[position], column]
    starts, codes = request
    for cross in range(len(crosses)):
        low, high = starts[crosses[cross, 1]], starts[crosses[cross, 1] + 1]
        for place in range(low, high):
            row, multiplier = crosses[cross, 2] + codes[place], _multiplier(high - low)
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
                own[position] += multiplier * weights[found[position]] * (slots[found[position]] == sought[position])


@kernel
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


@kernel
def _gather(of_catalogue: NDArray[Any], ads: Indices, into: Singles) -> None:
    if len(ads) == len(of_catalogue):
        for ad in range(len(ads)):
            into[ad] = of_catalogue[ad]
    else:
        for position in range(len(ads)):
            into[position] = of_catalogue[ads[position]]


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
