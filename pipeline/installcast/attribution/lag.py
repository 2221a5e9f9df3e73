"""How long outcomes take to be reported."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from installcast.schema.days import SECONDS_PER_DAY

# Finer where most outcomes fall: 0, then 1 second to 128 days.
_GRID = np.append(0, np.geomspace(1, 128 * SECONDS_PER_DAY, 142).round())
# A lag that fewer outcomes could have shown is not estimated: one chance case there would scale every label.
_MIN_AT_RISK = 30


class LagCurve(BaseModel, frozen=True):
    """F(t): the share of eventual outcomes that have been reported t seconds after the impression or click."""

    seconds: tuple[float, ...] = (0.0,)
    shares: tuple[float, ...] = (1.0,)

    def reported_by(self, age_seconds: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(np.interp(age_seconds, self.seconds, self.shares, left=0))


def estimate_lag(lag_seconds: NDArray[Any], age_seconds: NDArray[Any]) -> LagCurve:
    """Estimate F from the outcomes seen so far, each with its lag and the present age of its cause.

    Young clicks can only show short lags, so the plain distribution is too quick. Lynden-Bell's estimator takes each
    F(s) / F(t), for neighbours s < t, from the outcomes with lag <= t whose click is at least t old. Lags beyond the
    oldest click cannot be seen, so a short history understates the tail.
    """
    grid = np.unique(_GRID)
    cell = np.searchsorted(grid, np.maximum(lag_seconds, 0)).clip(max=len(grid) - 1)
    last_visible = np.searchsorted(grid, age_seconds, side="right") - 1
    whole = cell <= last_visible  # the outcome's cell lay wholly in the past
    entering = np.bincount(cell[whole], minlength=len(grid))
    left_before = np.bincount(last_visible[whole] + 1, minlength=len(grid) + 1)[:-1]
    at_risk = np.cumsum(entering - left_before)
    # Near lag 0 few are at risk because few are that quick, which is no reason to distrust the count.
    trusted = (at_risk >= _MIN_AT_RISK) | (np.arange(len(grid)) <= np.argmax(at_risk))
    ratios = np.where(trusted & (at_risk > 0), 1 - entering / np.maximum(at_risk, 1), 1)
    shares = np.append(np.cumprod(ratios[:0:-1])[::-1], 1)
    end = int(np.argmax(shares == 1)) + 1
    return LagCurve(seconds=tuple(grid[:end].tolist()), shares=tuple(shares[:end].round(6).tolist()))
