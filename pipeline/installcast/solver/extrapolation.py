"""Anderson extrapolation of the sweeps, for the slow valleys that no nesting explains."""

from collections import deque

import numpy as np

from installcast.solver.kernels import Doubles, Singles
from installcast.solver.objective import Objective

MEMORY = 5
PERIOD = 2  # Sweeps between tries. A try costs about a third of a sweep.


class Extrapolation:
    """Mixes recent iterates so that their sweeps' moves nearly cancel, and keeps the mix only if it is better."""

    def __init__(self, objective: Objective, weights: Doubles) -> None:
        self._objective, self._weights = objective, weights
        self._before = weights.copy()
        self._iterates: deque[Doubles] = deque(maxlen=MEMORY)
        self._moves: deque[Singles] = deque(maxlen=MEMORY)
        self._sweeps = 0

    def after_sweep(self) -> None:
        self._sweeps += 1
        self._iterates.append(self._weights.copy())
        self._moves.append((self._weights - self._before).astype(np.float32))
        self._before = self._iterates[-1]
        if self._sweeps > PERIOD and self._sweeps % PERIOD == 0:
            self._try_mix()

    def _try_mix(self) -> None:
        # einsum, unlike BLAS, sums in the same order on any number of threads.
        moves = np.array(self._moves)
        products = np.einsum("iw,jw->ij", moves, moves).astype(np.float64)
        products += np.diag(1e-5 * products.diagonal() + 1e-30)
        shares = np.linalg.solve(products, np.ones(len(moves)))
        value, margins = self._objective.value(), self._objective.state[0].copy()
        self._weights.fill(0)
        for share, iterate in zip(shares / shares.sum(), self._iterates, strict=True):
            self._weights += share * iterate
        self._objective.refresh_margins()
        if self._objective.value() < value:
            self._before = self._weights.copy()
        else:
            self._weights[:], self._objective.state[0] = self._before, margins
