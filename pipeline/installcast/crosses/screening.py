"""How much evidence a model's residuals hold for crossing two fields, in one pass over the rows for each pair.

Give each cell (a pair of values) a weight with prior N(0, 1 / l2). With G and H the sums of the cell's residuals and
curvatures, the log Bayes factor against no cross is, to second order,

    sum over cells of  G^2 / (2 (H + l2)) - log(1 + H / l2) / 2.

Chance alone makes G^2 about H. Here that part is replaced by the sum of each group's own squared residual, so only
agreement between different groups of rows counts, and weights and corrected labels need no special care.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from installcast.metrics.scores import Floats
from installcast.model import Cross
from installcast.solver import Design
from installcast.solver.kernels import kernel

L2_GRID = 2.0 ** np.arange(-1, 13)
# Cells are summed in bins of about equal H, half an octave wide, so that trying each penalty costs nothing.
_BINS, _BIN_OF_ONE = 96, 40


class Screen:
    """Rows made ready for scoring pairs. `own_l2` has the penalty with which each field's own effect was fitted."""

    def __init__(self, design: Design, groups: NDArray[np.int64], own_l2: Mapping[str, float]) -> None:
        self._design, self._groups, self._own_l2 = design, groups, own_l2
        self._by_group = np.argsort(groups, kind="stable").astype(np.int32)
        self._orders: dict[str, NDArray[np.int32]] = {}

    def evidence(
        self, pairs: Sequence[Cross], residuals: Floats, curvatures: Floats
    ) -> dict[Cross, tuple[float, float]]:
        """Each pair's log Bayes factor at its best penalty, and that penalty."""
        design, found = self._design, {}
        precision: dict[str, NDArray[Any]] = {
            name: np.bincount(design.column(name), curvatures, design.size(name)) + self._own_l2[name]
            for name in {name for pair in pairs for name in pair}
        }

        def wider(pair: Cross) -> str:
            return max(pair, key=design.size)

        for outer, with_outer in groupby(sorted(pairs, key=wider), wider):
            if outer not in self._orders:
                self._orders[outer] = self._by_group[np.argsort(design.column(outer)[self._by_group], kind="stable")]
            order = self._orders[outer]
            ends = np.cumsum(np.bincount(design.column(outer), minlength=design.size(outer)))
            rows = (self._groups.take(order), residuals.take(order), curvatures.take(order))
            for pair in with_outer:
                inner = pair[pair[0] == outer]
                codes = design.column(inner).take(order).astype(np.int32)
                found[pair] = _best_penalty(_bin_cells(ends, codes, *rows, precision[outer], precision[inner]))
        return {pair: found[pair] for pair in pairs}


def _best_penalty(bins: Floats) -> tuple[float, float]:
    cells, curvature, excess = bins[bins[:, 0] > 0].T
    mean, l2 = curvature / cells, L2_GRID[:, None]
    evidence = ((excess + curvature) / (mean + l2) - cells * np.log1p(mean / l2)).sum(axis=1) / 2
    return float(evidence.max()), float(L2_GRID[evidence.argmax()])


@kernel
def _bin_cells(
    ends: NDArray[Any],
    codes: NDArray[np.int32],
    groups: NDArray[np.int64],
    residuals: Floats,
    curvatures: Floats,
    outer_precision: Floats,
    inner_precision: Floats,
) -> Floats:
    """For each bin: its cells, their H, and their G^2 beyond chance.

    Rows are sorted by the outer field, whose runs end at `ends`, and then by group. So a run's cells are indexed by the
    inner field's code alone, and fields of any size need no hash table.
    """
    bins = np.zeros((_BINS, 3))
    sums = np.zeros((len(inner_precision), 4))  # G, H, earlier groups' squares, and the latest group's sum
    latest = np.zeros(len(inner_precision), np.int64)
    seen = np.zeros(len(inner_precision), np.int32)  # groups
    touched = np.empty(len(inner_precision), np.int32)
    start = 0
    for outer, end in enumerate(ends):
        count = 0
        for row in range(start, end):
            code = codes[row]
            if seen[code] == 0:
                touched[count] = code
                count += 1
            if seen[code] == 0 or latest[code] != groups[row]:
                sums[code, 2] += sums[code, 3] ** 2
                sums[code, 3] = 0
                latest[code] = groups[row]
                seen[code] += 1
            sums[code, 0] += residuals[row]
            sums[code, 1] += curvatures[row]
            sums[code, 3] += residuals[row]
        for code in touched[:count]:
            curvature = sums[code, 1]
            # The two fields' own weights have already soaked up part of a cell that fills much of either value.
            free = (1 - curvature / outer_precision[outer]) * (1 - curvature / inner_precision[code])
            if seen[code] > 1 and curvature * free > 0:
                slot = min(max(int(2 * math.log2(curvature * free) + _BIN_OF_ONE), 0), _BINS - 1)
                bins[slot, 0] += 1
                bins[slot, 1] += curvature * free
                bins[slot, 2] += sums[code, 0] ** 2 - free * (sums[code, 2] + sums[code, 3] ** 2)
            sums[code, 0] = sums[code, 1] = sums[code, 2] = sums[code, 3] = seen[code] = 0
        start = end
    return bins
