"""How much evidence a model's residuals hold for crossing two fields, in one pass over the rows for each pair.

Give each cell (a pair of values) a weight with prior N(0, 1 / l2). With G and H the sums of the cell's residuals and
curvatures, the log Bayes factor against no cross is, to second order,

    sum over cells of  G^2 / (2 (H + l2)) - log(1 + H / l2) / 2.

Chance alone makes G^2 about H. Here that part is replaced by the sum of each group's own squared residual, so only
agreement between different groups of rows counts, and weights and corrected labels need no special care.
"""

import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from installcast.metrics.scores import Floats
from installcast.model import Cross
from installcast.solver import Design
from installcast.solver.design import Codes
from installcast.solver.kernels import add_pair, kernel

L2_GRID: NDArray[Any] = 2.0 ** np.arange(-1, 13)
# Cells are summed in bins of about equal H, half an octave wide, so that trying each penalty costs nothing.
_BINS, _BIN_OF_ONE = 96, 40
_DENSE_CELLS = 1 << 17  # up to this many have a table; with more, the rows are read by one field's values in turn
_ROWS_FOR_A_THREAD = 1_000_000  # over all its pairs

Positions = NDArray[np.uint32]


class Screen:
    """Rows made ready for scoring pairs. `own_l2` has the penalty with which each field's own effect was fitted."""

    def __init__(self, design: Design, groups: NDArray[np.int64], own_l2: Mapping[str, float]) -> None:
        self._design, self._own_l2, self._by_group = design, own_l2, np.argsort(groups, kind="stable")
        in_order = groups[self._by_group]
        self._groups = np.cumsum(np.diff(in_order, prepend=in_order[:1] - 1) != 0)  # from 1
        self._all_rows = np.arange(len(groups), dtype=np.uint32), np.array([len(groups)])
        self._columns: dict[str, Codes] = {}
        self._runs: dict[str, tuple[Positions, NDArray[Any]]] = {}

    def evidence(
        self, pairs: Sequence[Cross], residuals: Floats, curvatures: Floats
    ) -> dict[Cross, tuple[float, float]]:
        """Each pair's log Bayes factor at its best penalty, and that penalty."""
        sizes = {name: self._design.size(name) for pair in pairs for name in pair}
        precision: dict[str, NDArray[Any]] = {
            name: np.bincount(self._design.column(name), curvatures, size) + self._own_l2[name]
            for name, size in sizes.items()
        }
        rows = np.column_stack([residuals[self._by_group], curvatures[self._by_group], self._groups])

        def score(some: Sequence[Cross]) -> dict[Cross, tuple[float, float]]:
            cells, found = np.zeros((max([_DENSE_CELLS, *sizes.values()]), 6)), {}
            for pair in some:
                inner, outer = sorted(pair, key=sizes.__getitem__)
                stride = sizes[inner] if sizes[inner] * sizes[outer] <= _DENSE_CELLS else 0
                order, ends = self._all_rows if stride else self._runs_of(outer)
                fields = self._column(outer), self._column(inner), stride, precision[outer], precision[inner]
                found[pair] = _best_penalty(_bin_cells(rows, order, ends, *fields, cells), L2_GRID)
            return found

        threads = min(numba.config.NUMBA_NUM_THREADS, 1 + len(pairs) * len(rows) // _ROWS_FOR_A_THREAD)
        with ThreadPoolExecutor(threads) as pool:
            found = ChainMap(*pool.map(score, (pairs[first::threads] for first in range(threads))))
        return {pair: found[pair] for pair in pairs}

    def _column(self, name: str) -> Codes:
        """In the order of the groups."""
        if name not in self._columns:
            kind = np.uint16 if self._design.size(name) <= 2**16 else np.uint32
            self._columns[name] = self._design.column(name)[self._by_group].astype(kind)
        return self._columns[name]

    def _runs_of(self, name: str) -> tuple[Positions, NDArray[Any]]:
        """The rows by the field's value and then by group, and where each value's rows end."""
        if name not in self._runs:
            codes = self._column(name)
            self._runs[name] = np.argsort(codes, kind="stable").astype(np.uint32), np.cumsum(np.bincount(codes))
        return self._runs[name]


@kernel
def _best_penalty(bins: Floats, penalties: Floats) -> tuple[float, float]:
    best = (-math.inf, 0.0)
    for l2 in penalties:
        evidence = 0.0
        for slot in range(len(bins)):
            cells, curvature, excess = bins[slot, 0], bins[slot, 1], bins[slot, 2]
            if cells:
                mean = curvature / cells
                evidence += ((excess + curvature) / (mean + l2) - cells * math.log1p(mean / l2)) / 2
        if evidence > best[0]:
            best = (evidence, l2)
    return best


@kernel
def _bin_cells(
    rows: Floats,
    order: Positions,
    ends: NDArray[Any],
    outer: Codes,
    inner: Codes,
    stride: int,
    outer_precision: Floats,
    inner_precision: Floats,
    cells: Floats,
) -> Floats:
    """For each bin: its cells, their H, and their G^2 beyond chance.

    `rows` holds each row's residual, curvature and group. They are read in `order`, in runs that end at `ends` and
    within which `outer * stride + inner` tells the cells apart. So fields of any size need no hash table.
    `cells` is zero before and after. Its columns are G, H, the groups' squares, their number, the latest group and
    its sum.
    """
    bins = np.zeros((_BINS, 3))
    first_rows = np.empty(len(cells), np.uint32)
    start = 0
    for end in ends:
        count = 0
        for place in range(start, end):
            row = order[np.uint32(place)]
            at = np.uint32(outer[row] * stride + inner[row])
            residual, group = rows[row, 0], rows[row, 2]
            if cells[at, 4] == 0:
                first_rows[count] = row
                count += 1
            same = np.float64(cells[at, 4] == group)  # as a branch, this would often be mispredicted
            earlier = cells[at, 5] * same
            add_pair(cells, np.uint64(at * 3), residual, rows[row, 1])
            add_pair(cells, np.uint64(at * 3 + 1), residual * (residual + 2 * earlier), 1 - same)
            cells[at, 4], cells[at, 5] = group, earlier + residual
        for touched in range(count):
            row = first_rows[touched]
            at = np.uint32(outer[row] * stride + inner[row])
            curvature = cells[at, 1]
            # The two fields' own weights have already soaked up part of a cell that fills much of either value.
            free = (1 - curvature / outer_precision[outer[row]]) * (1 - curvature / inner_precision[inner[row]])
            if cells[at, 3] > 1 and curvature * free > 0:
                half_octave = int(np.float64((curvature * free) ** 2).view(np.int64) >> 52) - 1023  # its exponent
                slot = min(max(half_octave + _BIN_OF_ONE, 0), _BINS - 1)
                bins[slot, 0] += 1
                bins[slot, 1] += curvature * free
                bins[slot, 2] += cells[at, 0] ** 2 - free * cells[at, 2]
            for column in range(6):
                cells[at, column] = 0
        start = end
    return bins
