"""The arrays that compiled scoring reads, and scoring one row. Nothing here checks bounds."""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from installcast.solver.kernels import Doubles, Singles, inner_kernel, kernel

Integers = NDArray[np.int64]
Indices = NDArray[np.uint32]  # unsigned, which spares each read the test for a negative index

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
    # A row a cross: task, column of codes, its first row, column of `slots`. The folded are first, by column of codes.
    crosses: Integers
    first_slots: Integers  # of each column of `slots`, and then the count of slots
    row_starts: Integers
    row_slots: Indices
    row_weights: Doubles
    # Where the ad's side of a cross has a list, an ad has any number of slots. Such crosses are always folded.
    list_starts: Integers  # for each task, for each ad
    list_slots: Indices
    list_multipliers: Doubles
    factors: Integers  # for each row of `vectors`: task, the place in the request's sums that multiplies it
    vectors: Doubles  # factors x ads
    folded_crosses: int


class RoundedRows(NamedTuple):
    """What one thing adds to a task's margin of every ad, in one byte an ad, and for the commonest also exactly.

    The rows are those of `PackedAds.margins`, those of its `vectors`, and then for each column of the request's codes
    that is crossed, one for each of its first codes, with all that column's folded crosses.
    """

    # A row a column: task, column of codes, first and last cross + 1, its first row, its count of rows.
    columns: Integers
    rows: NDArray[np.int8]  # rows x ads, which are padded to whole blocks
    units: Singles  # what 1 stands for in each row
    exact_columns: Integers  # as `columns`
    exact: Doubles  # ads x rows of the crosses, since few ads are read
    values: Singles  # of a thousand impressions, padded as the rows are
    bidders: int  # how many ads have a value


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


@inner_kernel
def list_multiplier(values: int) -> float:
    """Of each of a column's codes, as `ListEncoder` has it."""
    return 1.0 if values == 1 else 1 / math.sqrt(values)


@kernel
def row_margins(terms: PackedTerms, given: Integers, rows: int, tasks: int) -> Doubles:
    """From rows of codes end to end to rows x tasks, without the intercepts."""
    margins = np.empty((rows, tasks))
    for row in range(rows):
        codes, taken = row_codes(terms, given)
        own, given = own_margins(terms, codes, tasks)[0], given[taken:]
        for task in range(tasks):
            margins[row, task] = own[task]
    return margins


@inner_kernel
def own_margins(terms: PackedTerms, row: RowCodes, tasks: int) -> tuple[Doubles, Doubles]:
    """Each task's margin from the row's own fields, and the sums of their vectors."""
    layout, factors, vectors, weights = terms.layout, terms.factors, terms.vectors, terms.weights
    starts, codes = row
    margins, sums = np.zeros(tasks), np.zeros(factors[-1, 1] + 2 * factors[-1, 2] if len(factors) else 0)
    for term in range(len(layout)):
        low, high = starts[layout[term, 1]], starts[layout[term, 1] + 1]
        for place in range(low, high):
            margins[layout[term, 0]] += list_multiplier(high - low) * weights[layout[term, 2] + codes[place]]
    for field in range(len(vectors)):
        low, high = starts[vectors[field, 0]], starts[vectors[field, 0] + 1]
        into, rank, multiplier = uint64(vectors[field, 2]), uint64(vectors[field, 3]), list_multiplier(high - low)
        for place in range(low, high):
            first = uint64(vectors[field, 1] + codes[place] * vectors[field, 3])
            for factor in range(rank):
                sums[into + factor] += multiplier * weights[first + factor]
    for term in range(len(factors)):
        for place in range(factors[term, 1], factors[term, 1] + factors[term, 2]):
            margins[factors[term, 0]] += sums[place] * sums[place + factors[term, 2]]
    return margins, sums
