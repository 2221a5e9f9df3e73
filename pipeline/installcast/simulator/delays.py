"""How long things take to happen, and to be reported."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from installcast.simulator.fields import Floats

MINUTE, HOUR, DAY = 60, 3_600, 86_400
CONVERSION_WINDOW_DAYS = VALUE_WINDOW_DAYS = 7
INSTALLS_WITHIN_WINDOW = 0.92


@dataclass(frozen=True)
class Delay:
    """A distribution, as the seconds by which each share of events is done; log-uniform between those points."""

    seconds_by_share: Mapping[float, float]

    def at(self, quantiles: Floats) -> NDArray[np.timedelta64]:
        shares, seconds = list(self.seconds_by_share), list(self.seconds_by_share.values())
        return np.exp(np.interp(quantiles, shares, np.log(seconds))).astype(np.int64).astype("timedelta64[s]")

    def share_by(self, seconds: float) -> float:
        shares, times = list(self.seconds_by_share), list(self.seconds_by_share.values())
        return float(np.interp(np.log(seconds), np.log(times), shares))

    def draw(self, random: np.random.Generator, rows: int) -> NDArray[np.timedelta64]:
        return self.at(random.random(rows))


RENDERING = Delay({0: 0.5, 0.9: 3, 1: 5})
CLICK = Delay({0: 5, 0.9: MINUTE, 1: 10 * MINUTE})
INSTALL = Delay(
    {
        0: MINUTE,
        0.30: HOUR,
        0.45: 6 * HOUR,
        0.60: DAY,
        0.75: 2 * DAY,
        0.85: 4 * DAY,
        INSTALLS_WITHIN_WINDOW: CONVERSION_WINDOW_DAYS * DAY,
        0.97: 14 * DAY,
        1: 28 * DAY,
    }
)
# With drift, an app's installs follow a curve between `INSTALL` and one of these. All have one share in the window.
_AFTER_WINDOW = {share: lag for share, lag in INSTALL.seconds_by_share.items() if share >= INSTALLS_WITHIN_WINDOW}
QUICK_INSTALL = Delay({0: MINUTE, 0.6: 20 * MINUTE, 0.8: 3 * HOUR, 0.89: DAY, **_AFTER_WINDOW})
SLOW_INSTALL = Delay({0: 5 * MINUTE, 0.04: 6 * HOUR, 0.12: DAY, 0.4: 3 * DAY, 0.7: 5 * DAY, **_AFTER_WINDOW})
VIEW_THROUGH = Delay({0: 10 * MINUTE, 1: DAY})
PURCHASE = Delay({0: MINUTE, 0.4: 2 * HOUR, 0.8: 2 * DAY, 1: 14 * DAY})
OWN_REPORT = Delay({0: 0.5, 0.98: 10, 0.995: HOUR, 1: 2 * DAY})
PARTNER_REPORT = Delay({0: 5, 0.85: 10 * MINUTE, 0.96: DAY, 1: 3 * DAY})
POSTBACK_DAYS = 3  # at the least, from an install to its place in a count
POSTBACK = Delay({0: POSTBACK_DAYS * DAY, 1: (POSTBACK_DAYS + 1) * DAY})
RESEND = Delay({0: 1, 0.7: 10 * MINUTE, 1: 2 * DAY})


def install_lags(quantiles: Floats, slowness: Floats) -> NDArray[np.timedelta64]:
    """`slowness` runs from -1, which is `QUICK_INSTALL`, through `INSTALL` to 1, which is `SLOW_INSTALL`."""
    usual = INSTALL.at(quantiles)
    extreme = np.where(slowness < 0, QUICK_INSTALL.at(quantiles), SLOW_INSTALL.at(quantiles))
    return np.asarray(usual * (extreme / usual) ** np.abs(slowness))
