"""Finding the few ads that can win, from margins that are rounded to two bytes and laid out for vector instructions.

For each common value of a request's field, one row holds what its crosses add to every ad. A request sums a row a
field, which reads memory in order, where folding reads it by each ad's values. The rounding error is known, so the sums
bound each eCPM from above. Only the ads near the top are then scored in full, and no answer depends on the rounding.
"""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from installcast.serving.catalogue_kernels import best_of, ecpm_bounds, fold, look_up, some_ads
from installcast.serving.kernels import (
    Indices,
    Integers,
    PackedAds,
    RoundedRows,
    RowCodes,
    list_multiplier,
    own_margins,
    row_codes,
)
from installcast.serving.one_argument import Record, contents_of
from installcast.solver.kernels import Doubles, Singles, kernel

_LARGEST = np.iinfo(np.int16).max
_ROWS_A_PASS = 4
_SINGLE_PRECISION = 2e-4  # covers the error of a margin that is summed in single precision
_BOUNDS_EXCESS = 0.003  # by which `ecpm_bounds` may lie above the eCPM, for each task
# Rows cover the whole catalogue, so for a small share of it they cost more than scoring that share does.
_SPARSE_ELIGIBILITY = 100


def round_rows(demand: PackedAds, sizes: Sequence[int], most_bytes: int) -> RoundedRows:
    """`sizes` are the counts of codes. Where all cannot have rows, the first do, which are the commonest."""
    ads, fixed = len(demand.values), len(demand.margins) + len(demand.vectors)
    room = most_bytes // (2 * max(ads, 1)) - fixed
    if room <= 0 or not ads or demand.folded_crosses < len(demand.crosses):
        return RoundedRows(np.zeros((0, 6), np.int64), np.zeros((0, ads), np.int16), np.zeros(0, float32))
    groups = [(*key, len(list(crosses))) for key, crosses in groupby(demand.crosses[:, :2].tolist())]
    most = _most_each([sizes[column] for _, column, _ in groups], room)
    columns, first_row, first_cross = [], fixed, 0
    for task, column, crosses in groups:
        count = min(sizes[column], most)
        columns.append((task, column, first_row, count, first_cross, first_cross + crosses))
        first_row, first_cross = first_row + count, first_cross + crosses
    rounded = RoundedRows(
        np.array(columns, np.int64).reshape(-1, 6), np.empty((first_row, ads), np.int16), np.empty(first_row, float32)
    )
    _fill(demand, rounded, len(sizes))
    return rounded


def _most_each(sizes: list[int], room: int) -> int:
    """The largest limit on each of the sizes under which their sum has room."""
    for done, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - done)):
            return share
        room -= size
    return max(sizes, default=0)


@kernel
def _fill(demand: PackedAds, rounded: RoundedRows, code_columns: int) -> None:
    columns, rows, units = rounded
    tasks, ads = demand.margins.shape
    for task in range(tasks):
        units[task] = _round(demand.margins[task], rows[task])
    for factor in range(len(demand.vectors)):
        units[tasks + factor] = _round(demand.vectors[factor], rows[tasks + factor])
    request, every_ad = RowCodes(np.empty(code_columns + 1, np.int64), np.empty(code_columns, np.int64)), _up_to(ads)
    for column in range(code_columns + 1):
        request.starts[column] = column
    for each in range(len(columns)):
        for code in range(columns[each, 3]):
            request.codes[columns[each, 1]], row, gains = code, columns[each, 2] + code, np.zeros((tasks, ads))
            fold(demand, demand.crosses[columns[each, 4] : columns[each, 5]], request, every_ad, gains)
            units[row] = _round(gains[columns[each, 0]], rows[row])


@kernel
def _round(values: Doubles, into: NDArray[np.int16]) -> float:
    largest = 0.0
    for ad in range(len(values)):
        largest = max(largest, abs(values[ad]))
    scale = _LARGEST / largest if largest > 1e-30 else 0.0
    for ad in range(len(values)):
        into[ad] = np.rint(values[ad] * scale)
    return largest / _LARGEST


@kernel
def _up_to(count: int) -> Indices:
    numbers = np.empty(count, np.uint32)
    for number in range(count):
        numbers[number] = number
    return numbers


@kernel
def best_by_rounded_rows(packed: Record, given: Integers, ads: Indices, best: Doubles) -> bool:
    """As `best_ads`, but says False where that is the quicker, or where rounding leaves the winners in doubt."""
    terms, demand, rounded = contents_of(packed)
    tasks, count = len(demand.margins), len(best)
    if len(ads) <= count or len(ads) * _SPARSE_ELIGIBILITY < len(demand.values):
        return False
    request = row_codes(terms, given)[0]
    shared, sums = own_margins(terms, request, tasks)
    margins, error = _upper_margins(demand, rounded, request, shared, sums)
    bounds = ecpm_bounds(demand, margins, _up_to(len(demand.values)))
    near, near_bounds, cut = _near_the_top(bounds, ads, count, math.exp(-2 * error - tasks * _BOUNDS_EXCESS))
    exact = some_ads(demand, shared, sums, near)
    if len(demand.list_slots) or len(near) > 16 + len(demand.values) // 32:
        fold(demand, demand.crosses, request, near, exact)
    else:
        look_up(demand, demand.crosses, request, near, exact)
    if best_of(demand, exact, near_bounds, near, best) == count and best[-1, -1] >= cut:
        return True
    best.fill(0)
    return False


@kernel
def _upper_margins(
    demand: PackedAds, rounded: RoundedRows, request: RowCodes, shared: Doubles, sums: Doubles
) -> tuple[Singles, float]:
    """Tasks x the catalogue, each raised by the most that it may be in error, and the sum of that over the tasks."""
    (columns, rows, units), (starts, codes), factors = rounded, request, demand.factors
    tasks, ads = demand.margins.shape
    margins, errors = np.empty((tasks, ads), float32), 0.0
    chosen = np.empty(1 + len(factors) + len(codes) + _ROWS_A_PASS, np.uint32)
    weights = np.empty(len(chosen), float32)
    crosses, rare = np.empty(demand.crosses.shape, np.int64), 0  # those whose codes have no rows
    for task in range(tasks):
        chosen[0], weights[0], found = task, units[task], 1
        for factor in range(len(factors)):
            chosen[found], weights[found] = tasks + factor, units[tasks + factor] * sums[factors[factor, 1]]
            found += factors[factor, 0] == task
        for each in range(len(columns)):
            if columns[each, 0] != task:
                continue
            low, high, before = starts[columns[each, 1]], starts[columns[each, 1] + 1], found
            for place in range(low, high):
                if codes[place] >= columns[each, 3]:
                    found, rare = before, _add_crosses(demand, columns[each, 4], columns[each, 5], crosses, rare)
                    break
                row = columns[each, 2] + codes[place]
                chosen[found], weights[found] = row, units[row] * list_multiplier(high - low)
                found += 1
        error = _SINGLE_PRECISION * (1 + abs(shared[task]) / 100)
        for place in range(found):
            error += 0.6 * abs(weights[place])
        _sum_rows(rows, chosen, weights, found, float32(shared[task] + error), margins[task])
        errors += error
    if rare:
        _add_folded(demand, crosses[:rare], request, margins)
    return margins, errors


@kernel
def _add_folded(demand: PackedAds, crosses: Integers, request: RowCodes, margins: Singles) -> None:
    tasks, ads = margins.shape
    gains = np.zeros((tasks, ads))
    fold(demand, crosses, request, _up_to(ads), gains)
    for task in range(tasks):
        for ad in range(ads):
            margins[task, ad] += gains[task, ad]


@kernel
def _add_crosses(demand: PackedAds, first: int, end: int, crosses: Integers, count: int) -> int:
    for cross in range(first, end):
        for column in range(crosses.shape[1]):
            crosses[count + cross - first, column] = demand.crosses[cross, column]
    return count + end - first


@kernel
def _sum_rows(
    rows: NDArray[np.int16], chosen: Indices, weights: Singles, count: int, start: float32, sums: Singles
) -> None:
    for place in range(count, count + _ROWS_A_PASS - 1):
        chosen[place], weights[place] = chosen[0], 0
    for ad in range(len(sums)):
        sums[ad] = start
    for first in range(0, count, _ROWS_A_PASS):
        i, j, k, m = chosen[first], chosen[first + 1], chosen[first + 2], chosen[first + 3]
        a, b, c, d = weights[first], weights[first + 1], weights[first + 2], weights[first + 3]
        for ad in range(len(sums)):
            sums[ad] += (
                a * float32(rows[i, ad])
                + b * float32(rows[j, ad])
                + c * float32(rows[k, ad])
                + d * float32(rows[m, ad])
            )


@kernel
def _near_the_top(bounds: Singles, ads: Indices, count: int, share: float) -> tuple[Indices, Singles, float32]:
    """The ads whose bound is at least that share of the `count`th highest, their bounds, and that cut."""
    top, near, found, cut = np.zeros(count, float32), np.empty(len(ads), np.uint32), 0, float32(0)
    for position in range(len(ads)):
        ad = ads[position]
        if bounds[ad] >= cut:
            near[found], place = ad, count - 1
            found += 1
            if bounds[ad] > top[place]:
                while place and top[place - 1] < bounds[ad]:
                    top[place] = top[place - 1]
                    place -= 1
                top[place] = bounds[ad]
                cut = float32(top[count - 1] * share)
    near_bounds, kept = np.empty(found, float32), 0
    for position in range(found):
        near[kept], near_bounds[kept] = near[position], bounds[near[position]]
        kept += near_bounds[kept] >= cut
    return near[:kept], near_bounds[:kept], cut
