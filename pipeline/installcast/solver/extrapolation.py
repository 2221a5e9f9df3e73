"""Anderson extrapolation of the sweeps, for the slow valleys that no nesting explains."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from installcast.solver.kernels import Doubles, Singles
from installcast.solver.objective import FieldState, Objective

MEMORY = 5
PERIOD = 2  # Sweeps between tries. A try costs about a third of a sweep.
FIRST_DRIFT_MULTIPLE = 4


class Extrapolation:
    """Mixes recent iterates so that their sweeps' moves nearly cancel, and keeps the mix only if it is better.

    `weights` holds the weights of `fields`, end to end and in that order.
    """

    def __init__(self, objective: Objective, fields: Sequence[FieldState], weights: Doubles) -> None:
        self._objective, self._weights = objective, weights
        self._before = weights.copy()
        self._iterates: deque[Doubles] = deque(maxlen=MEMORY)
        self._moves: deque[Singles] = deque(maxlen=MEMORY)
        self._sweeps, self._value = 0, np.inf
        self._lasso = np.concatenate([np.full(len(field.weights), field.l1 > 0) for field in fields])

    def after_sweep(self) -> None:
        self._sweeps += 1
        self._iterates.append(self._weights.copy())
        self._moves.append((self._weights - self._before).astype(np.float32))
        self._before = self._iterates[-1]
        if self._sweeps > PERIOD and self._sweeps % PERIOD == 0:
            self._extrapolate()

    def _extrapolate(self) -> None:
        self._value = self._objective.value()
        self._try(self._mix())
        if self._lasso.any():
            # L1 gives valleys a constant slope. Sweeps then repeat one move, which no mix can cancel, so extend it.
            drift = (self._iterates[-1] - self._iterates[-2]) * FIRST_DRIFT_MULTIPLE
            while self._try(self._weights + drift):
                drift *= 2

    def _mix(self) -> Doubles:
        # einsum, unlike BLAS, sums in the same order on any number of threads.
        moves = np.array(self._moves)
        products = np.einsum("iw,jw->ij", moves, moves).astype(np.float64)
        products += np.diag(1e-5 * products.diagonal() + 1e-30)
        shares = np.linalg.solve(products, np.ones(len(moves)))
        mix = np.zeros_like(self._weights)
        for share, iterate in zip(shares / shares.sum(), self._iterates, strict=True):
            mix += share * iterate
        return mix

    def _try(self, candidate: Doubles) -> bool:
        """Move to `candidate` if it lowers the objective. A weight under L1 stops at zero, where its slope changes."""
        candidate[self._lasso & (candidate * self._weights <= 0)] = 0
        margins = self._objective.state[0].copy()
        self._weights[:] = candidate
        self._objective.refresh_margins()
        value = self._objective.value()
        if value < self._value:
            self._before, self._value = candidate, value
            return True
        self._weights[:], self._objective.state[0] = self._before, margins
        return False
