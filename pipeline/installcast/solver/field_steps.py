"""One field's Newton step, whether a row has one code of it or a list of codes.

A step reads the rows only through sums. It takes each row's gradient and curvature, of shape (rows,), moves `means`, of
shape (codes,), and returns the codes' steps and their variances, 1 / (curvature + penalty).
"""

import numpy as np
from scipy.sparse import csr_array

from installcast.schema.mapped import release_pages
from installcast.solver import kernels
from installcast.solver.design import Design
from installcast.solver.kernels import LARGEST_STEP, Doubles, Singles
from installcast.solver.newton import checked_codes
from installcast.solver.shards import SumOverShards, totals


class CodeColumn:
    def __init__(self, design: Design, name: str, over_shards: SumOverShards) -> None:
        self._over_shards = over_shards
        codes = checked_codes(name, design.column(name), design.size(name))
        self._bytes, self._width = codes.view(np.uint8), codes.itemsize
        release_pages()

    def step(self, gradients: Singles, curvatures: Singles, means: Doubles, penalty: float) -> tuple[Singles, Doubles]:
        sums = np.zeros((kernels.LANES if self._width == 1 else 1, len(means), 2))
        steps = np.empty(len(means), np.float32)
        kernels.scatter(sums.reshape(-1, 2), self._bytes, self._width, gradients, curvatures)
        sums = self._over_shards(sums)
        kernels.newton_step(sums, means, penalty, 0.0, steps)
        return steps, 1 / (sums[0, :, 1] + penalty)

    def add(self, row_means: Singles, row_variances: Singles, steps: Singles, variances: Doubles) -> None:
        """Add each code's step and variance to its rows'."""
        kernels.move(0, len(row_means), row_means, self._bytes, self._width, steps)
        kernels.move(0, len(row_means), row_variances, self._bytes, self._width, variances.astype(np.float32))
        release_pages()


class ListColumn:
    def __init__(self, design: Design, name: str, over_shards: SumOverShards) -> None:
        self._over_shards = over_shards
        self._matrix = csr_array(design.lists[name], dtype=np.float64, copy=True)
        self._matrix.check_format()
        if not np.isfinite(self._matrix.data).all():
            raise ValueError(f"field {name!r} has multipliers that are not finite")
        self._matrix.sum_duplicates()
        self._squares = self._matrix.power(2)

    def step(self, gradients: Singles, curvatures: Singles, means: Doubles, penalty: float) -> tuple[Singles, Doubles]:
        """Codes that share rows would overshoot together, so their steps are scaled to the quadratic's lowest point."""
        sums = self._over_shards(np.array([gradients @ self._matrix, curvatures @ self._squares]))
        slopes, variances = sums[0] + penalty * means, 1 / (sums[1] + penalty)
        steps = np.clip(-slopes * variances, -LARGEST_STEP, LARGEST_STEP)
        (curvature,) = totals(self._over_shards, curvatures * np.square(self._matrix @ steps))
        curvature += penalty * np.square(steps).sum()
        steps *= min(-(slopes * steps).sum() / (curvature + 1e-30), 1)
        means += steps
        return steps.astype(np.float32), variances

    def add(self, row_means: Singles, row_variances: Singles, steps: Singles, variances: Doubles) -> None:
        row_means += self._matrix @ steps
        row_variances += self._squares @ variances


def column(design: Design, name: str, over_shards: SumOverShards) -> CodeColumn | ListColumn:
    return (ListColumn if name in design.lists else CodeColumn)(design, name, over_shards)
