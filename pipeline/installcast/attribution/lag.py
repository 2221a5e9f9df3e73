"""How long outcomes take to be reported."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from installcast.schema.days import SECONDS_PER_DAY

# Finer where most outcomes fall: 0, then 1 second to 128 days.
_GRID = np.unique(np.append(0, np.geomspace(1, 128 * SECONDS_PER_DAY, 142).round()))
# A lag that fewer outcomes could have shown is not estimated: one chance case there would scale every label.
_MIN_AT_RISK = 30


class LagCurve(BaseModel, frozen=True):
    """F(t): the share of eventual outcomes that have been reported t seconds after the impression or click."""

    seconds: tuple[float, ...] = (0.0,)
    shares: tuple[float, ...] = (1.0,)

    def reported_by(self, age_seconds: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(np.interp(age_seconds, self.seconds, self.shares, left=0))


def estimate_lag(lag_seconds: NDArray[Any], age_seconds: NDArray[Any], amounts: NDArray[Any] | None = None) -> LagCurve:
    """Estimate F from the outcomes seen so far, each with its lag and the present age of its cause.

    Young clicks can only show short lags, so the plain distribution is too quick. Lynden-Bell's estimator takes each
    F(s) / F(t), for neighbours s < t, from the outcomes with lag <= t whose click is at least t old. Lags beyond the
    oldest click cannot be seen, so a short history understates the tail. Given `amounts`, F is the share of their sum.
    """
    return curve_of(pooled_hazards(*lag_cells(lag_seconds, age_seconds), amounts))


def lag_cells(lag_seconds: NDArray[Any], age_seconds: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Each outcome's cell of the grid, and the first cell that does not yet lie wholly in its click's past.

    An outcome is at risk from the first up to the second, and says nothing unless the first is the smaller.
    """
    cells = np.searchsorted(_GRID, np.maximum(lag_seconds, 0)).clip(max=len(_GRID) - 1)
    return cells, np.searchsorted(_GRID, age_seconds, side="right")


def pooled_hazards(
    cells: NDArray[np.intp], ends: NDArray[np.intp], amounts: NDArray[Any] | None = None
) -> NDArray[np.float64]:
    """The reverse hazard of each cell: of the outcomes reported by its end, the share that came within it."""
    whole = cells < ends

    def entering_and_at_risk(weights: NDArray[Any] | None) -> tuple[NDArray[Any], NDArray[Any]]:
        entering = np.bincount(cells[whole], weights, len(_GRID))
        return entering, np.cumsum(entering - np.bincount(ends[whole], weights, len(_GRID) + 1)[:-1])

    entering, at_risk = entering_and_at_risk(None)
    # Near lag 0 few are at risk because few are that quick, which is no reason to distrust the count.
    trusted = (at_risk >= _MIN_AT_RISK) | (np.arange(len(_GRID)) <= np.argmax(at_risk))
    if amounts is not None:
        entering, at_risk = entering_and_at_risk(amounts[whole])
    return np.where(trusted, np.minimum(entering / np.maximum(at_risk, 1e-12), 1), 0)


def shares_of(hazards: NDArray[np.float64]) -> NDArray[np.float64]:
    """F at the end of each cell."""
    return np.append(np.cumprod(1 - hazards[:0:-1])[::-1], 1)


def curve_of(hazards: NDArray[np.float64]) -> LagCurve:
    shares = shares_of(hazards)
    end = int(np.argmax(shares == 1)) + 1
    return LagCurve(seconds=tuple(_GRID[:end].tolist()), shares=tuple(shares[:end].round(6).tolist()))
