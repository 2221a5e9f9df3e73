"""Finding the few ads that can win, from margins that are rounded to one byte and laid out for vector instructions.

For each common value of a request's field, one row holds what its crosses add to every ad. A request sums a row a
field, which reads memory in order, where folding reads it by each ad's values. The rounding error is known, so the sums
bound each eCPM from above. Only the ads near the top are then scored in full, and no answer depends on the rounding.
"""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import float32, int32, uint64
from numpy.typing import NDArray

from installcast.serving.catalogue_kernels import best_of, fold, look_up, some_ads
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
from installcast.serving.one_argument import OneArgument, Record, contents_of
from installcast.serving.simd import BLOCK, MASK_BITS, MOST_ROWS, mask_at_least, padded, sum_rows, zero_rows
from installcast.solver.kernels import Doubles, Singles, inner_kernel, kernel

_LARGEST = np.iinfo(np.int8).max
_ROUNDING = 0.51  # units by which a row may be out, with the error of adding it in single precision
_SINGLE_PRECISION = 1e-6  # of a margin
_SIGMOID_ERROR = 0.012  # by which `_rough_sigmoid` may shift a margin
_LEAST_CUT = 1e-30  # under which single precision bounds nothing
# Rows cover the whole catalogue, so for a small share of it they cost more than scoring that share does.
_SPARSE_ELIGIBILITY = 100


def round_rows(demand: PackedAds, sizes: Sequence[int], most_bytes: int) -> RoundedRows:
    """`sizes` are the counts of codes. Rounded rows take what they need of `most_bytes`, and exact ones the rest."""
    ads, fixed = len(demand.values), len(demand.margins) + len(demand.vectors)
    room = most_bytes // padded(max(ads, 1)) - fixed
    if room <= 0 or not ads or demand.folded_crosses < len(demand.crosses):
        fixed = room = 0
    columns = _columns(demand, sizes, room, fixed)
    rows = zero_rows(fixed + columns[:, 5].sum(), ads)
    exact_columns = _columns(demand, sizes, (room + fixed - len(rows)) // 8, 0)
    values = np.zeros(rows.shape[1], float32)
    values[:ads] = 1000.1 * demand.values  # which covers rounding in single precision
    units, exact = np.empty(len(rows), float32), np.empty((ads, exact_columns[:, 5].sum()))
    rounded = RoundedRows(columns, rows, units, exact_columns, exact, values, int(np.count_nonzero(demand.values)))
    if len(rows):
        packed = OneArgument((demand, rounded))
        _fill(packed.record, len(sizes))
    return rounded


def _columns(demand: PackedAds, sizes: Sequence[int], room: int, first_row: int) -> Integers:
    """Where there is no room for a row for each code, the first get one, which are the commonest."""
    groups = [(*key, len(list(crosses))) for key, crosses in groupby(demand.crosses[:, :2].tolist())]
    most = _most_each([sizes[column] for _, column, _ in groups], room)
    columns, first_cross = [], 0
    for task, column, crosses in groups:
        count = min(sizes[column], most)
        columns.append((task, column, first_cross, first_cross + crosses, first_row, count))
        first_row, first_cross = first_row + count, first_cross + crosses
    return np.array(columns, np.int64).reshape(-1, 6)


def _most_each(sizes: list[int], room: int) -> int:
    """The largest limit on each of the sizes under which their sum has room."""
    for done, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - done)):
            return share
        room -= size
    return max(sizes, default=0)


@kernel
def _fill(packed: Record, code_columns: int) -> None:
    demand, (columns, rows, units, exact_columns, exact, _, _) = contents_of(packed)
    tasks, ads = demand.margins.shape
    for task in range(tasks):
        units[task] = _round(demand.margins[task], rows[task])
    for factor in range(len(demand.vectors)):
        units[tasks + factor] = _round(demand.vectors[factor], rows[tasks + factor])
    request, every_ad = RowCodes(np.empty(code_columns + 1, np.int64), np.empty(code_columns, np.int64)), _up_to(ads)
    for column in range(code_columns + 1):
        request.starts[column] = column
    for each in range(len(columns)):
        for code in range(columns[each, 5]):
            request.codes[columns[each, 1]], row, gains = code, columns[each, 4] + code, np.zeros((tasks, ads))
            fold(demand, demand.crosses[columns[each, 2] : columns[each, 3]], request, every_ad, gains)
            units[row] = _round(gains[columns[each, 0]], rows[row])
            for ad in range(ads if code < exact_columns[each, 5] else 0):
                exact[ad, exact_columns[each, 4] + code] = gains[columns[each, 0], ad]


@inner_kernel
def _round(values: Doubles, into: NDArray[np.int8]) -> float:
    largest = 0.0
    for ad in range(len(values)):
        largest = max(largest, abs(values[ad]))
    scale = _LARGEST / largest if largest > 1e-30 else 0.0
    for ad in range(len(values)):
        into[ad] = np.rint(values[ad] * scale)
    return largest / _LARGEST


@inner_kernel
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
    if len(request.codes) + len(demand.factors) >= MOST_ROWS:
        return False
    shared, sums = own_margins(terms, request, tasks)
    bounds, excess = _upper_bounds(demand, rounded, request, shared, sums, ads)
    cut = float32(_nth_highest(bounds, count) * math.exp(-excess))
    if cut < _LEAST_CUT:
        return False
    near = _keep_from(cut, bounds)
    margins = some_ads(demand, shared, sums, near)
    _add_exactly(demand, rounded, request, near, margins)
    if best_of(demand, margins, bounds, near, best) == count and best[-1, -1] >= cut:
        return True
    best.fill(0)
    return False


@inner_kernel
def _rows_of(demand: PackedAds, columns: Integers, request: RowCodes) -> tuple[Integers, Integers]:
    """For each of the request's rows its task, its number and its list's length; and the crosses that have no rows."""
    (starts, codes), one = request, uint64(1)
    rows, found, crosses, lacking = np.empty((len(codes), 3), np.int64), uint64(0), demand.crosses, 0
    for each in range(len(columns)):
        column, before, highest = uint64(columns[each, 1]), found, 0
        low, high = uint64(starts[column]), uint64(starts[column + one])
        place = low
        while place < high:  # nearly always once, which a range would take longer to set up
            rows[found, 0], rows[found, 1], rows[found, 2] = (
                columns[each, 0],
                columns[each, 4] + codes[place],
                high - low,
            )
            highest, found, place = max(highest, codes[place]), found + one, place + one
        if highest >= columns[each, 5]:
            found = before
            if not lacking:
                crosses = np.empty(demand.crosses.shape, np.int64)
            for cross in range(columns[each, 2], columns[each, 3]):
                for part in range(crosses.shape[1]):
                    crosses[lacking, part] = demand.crosses[cross, part]
                lacking += 1
    return rows[:found], crosses[:lacking]


@inner_kernel
def _upper_bounds(
    demand: PackedAds, rounded: RoundedRows, request: RowCodes, shared: Doubles, sums: Doubles, ads: Indices
) -> tuple[Singles, float]:
    """On each eCPM, or 0 for an ad that is not among `ads`; and by how much the log of one may be too high."""
    (tasks, size), factors, units, values = demand.margins.shape, demand.factors, rounded.units, rounded.values
    (rows, rare), gains = _rows_of(demand, rounded.columns, request), demand.margins
    if len(rare):
        gains = np.zeros((tasks, size))
        fold(demand, rare, request, _up_to(size), gains)
    chosen = np.empty(1 + len(factors) + len(rows), np.uint32)
    weights, steps = np.empty(len(chosen), float32), np.empty(len(values), np.int16)
    bounds, all_bid, place, excess = np.empty(len(values), float32), len(ads) == rounded.bidders, 0, 0.0
    for ad in range(len(values)):
        bounds[ad] = values[ad] if all_bid else float32(0)
    for position in range(0 if all_bid else len(ads)):
        bounds[ads[position]] = values[ads[position]]
    for task in range(tasks):
        chosen[0], weights[0], found = task, units[task], 1
        for factor in range(len(factors)):
            chosen[found], weights[found] = tasks + factor, units[tasks + factor] * sums[factors[factor, 1]]
            found += factors[factor, 0] == task
        while place < len(rows) and rows[place, 0] == task:
            chosen[found], weights[found] = rows[place, 1], units[rows[place, 1]] * list_multiplier(rows[place, 2])
            found, place = found + 1, place + 1
        step = sum_rows(rounded.rows, chosen[:found], weights, steps)
        # The weights add up to 128 steps.
        error = step * (found + 128 * _ROUNDING) + _SINGLE_PRECISION * abs(shared[task]) + _SIGMOID_ERROR
        start, unit, counted = float32(shared[task] + step * found / 2 + error), float32(step), demand.in_ecpm[task]
        if len(rare):
            for ad in range(size):
                bounds[ad] *= _rough_sigmoid(float32(start + unit * steps[ad] + gains[task, ad]), counted[ad])
        else:
            for ad in range(size):
                bounds[ad] *= _rough_sigmoid(start + unit * float32(steps[ad]), counted[ad])
        excess += 2 * error
    return bounds, excess


@inner_kernel
def _rough_sigmoid(margin: float32, counted: bool) -> float32:
    """exp(m / 2) / (exp(m / 2) + exp(-m / 2)), or 1. A float's bits are nearly linear in its logarithm."""
    half = int32(min(max(margin, float32(-40)), float32(40)) * float32(2**22 / math.log(2)))
    above, below = int32((127 << 23) + half).view(float32), int32((127 << 23) - half).view(float32)
    return above / (above + below) if counted else float32(1)


@inner_kernel
def _nth_highest(bounds: Singles, count: int) -> float32:
    """Of the highest bounds at each place of a block, so it is no higher than that of them all."""
    highest = np.zeros(BLOCK + count, float32)
    for first in range(0, len(bounds), BLOCK):
        for place in range(BLOCK):
            highest[place] = max(highest[place], bounds[uint64(first + place)])
    top = highest[BLOCK:]
    for place in range(BLOCK):
        bound = highest[place]
        if bound > top[count - 1]:
            for rank in range(count):
                top[rank], bound = max(top[rank], bound), min(top[rank], bound)
    return float32(top[count - 1])


@inner_kernel
def _keep_from(cut: float32, bounds: Singles) -> Indices:
    """The ads whose bounds are at least the cut. Those are moved to the front."""
    near, found = np.empty(len(bounds), np.uint32), 0
    for first in range(0, len(bounds), MASK_BITS):
        mask = mask_at_least(bounds, first, cut)
        while mask:
            near[found] = ad = first + np.int64(trailing_zeros(mask))
            bounds[found], found, mask = bounds[ad], found + 1, mask & (mask - uint64(1))
    return near[:found]


@inner_kernel
def _add_exactly(demand: PackedAds, rounded: RoundedRows, request: RowCodes, ads: Indices, margins: Doubles) -> None:
    """Adds all mixed crosses to the margins of a few ads."""
    (rows, rare), exact = _rows_of(demand, rounded.exact_columns, request), rounded.exact
    for place in range(len(rows)):
        task, row, multiplier = uint64(rows[place, 0]), uint64(rows[place, 1]), list_multiplier(rows[place, 2])
        for position in range(len(ads)):
            margins[task, position] += multiplier * exact[ads[position], row]
    if len(rare) and (len(demand.list_slots) or len(ads) > 16 + len(demand.values) // 32):
        fold(demand, rare, request, ads, margins)
    elif len(rare):
        look_up(demand, rare, request, ads, margins)
