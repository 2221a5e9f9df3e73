"""The supply side: verticals, their sites and placements."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from installcast.simulator.fields import Categorical, Codes, decode, draw_field, long_tail, numbered
from installcast.simulator.scenario import Scenario


@dataclass(frozen=True)
class Vertical:
    """`ctr` and `cvr` are the first day's means; `accidents` bounds a placement's share of mistaken clicks."""

    name: str
    share: float
    ctr: float
    cvr: float
    accidents: tuple[float, float] = (0.0, 0.1)


VERTICALS = (
    Vertical("mail", share=0.45, ctr=0.14, cvr=0.10, accidents=(0.3, 0.7)),
    Vertical("news", share=0.25, ctr=0.08, cvr=0.19),
    Vertical("sports", share=0.15, ctr=0.10, cvr=0.22),
    Vertical("finance", share=0.10, ctr=0.05, cvr=0.25),
    Vertical("weather", share=0.05, ctr=0.07, cvr=0.16),
)
_PLACEMENTS = 3_000
_PLACEMENTS_PER_SITE = 8
_SLOT_SIZES = ("320x50", "320x100", "300x250", "320x480", "native")


def draw_verticals(random: np.random.Generator, rows: int) -> Codes:
    return random.choice(len(VERTICALS), size=rows, p=[vertical.share for vertical in VERTICALS])


class Supply:
    """All placements, one row each, in order of vertical."""

    def __init__(self, scenario: Scenario) -> None:
        random = scenario.random("supply")
        counts = [scenario.scaled(round(_PLACEMENTS * vertical.share)) for vertical in VERTICALS]
        verticals = np.repeat(np.arange(len(VERTICALS)), counts)
        site_counts = np.array(counts) // _PLACEMENTS_PER_SITE + 1
        sites = (site_counts.cumsum() - site_counts)[verticals] + random.integers(site_counts[verticals])
        self.fields = {
            "placement_id": Categorical(np.arange(len(verticals)), numbered("p", len(verticals))),
            "vertical": Categorical(verticals, pa.array([vertical.name for vertical in VERTICALS])),
            "site": Categorical(sites, numbered("site", int(site_counts.sum()))),
            "slot_size": draw_field(random, _SLOT_SIZES, len(verticals)),
        }
        self.accident_shares = random.uniform(*np.array([vertical.accidents for vertical in VERTICALS])[verticals].T)
        # Each vertical's shares sum to 1, so vertical v owns the range from v to v + 1 of the running total.
        self._running_shares = np.concatenate([long_tail(count) for count in counts]).cumsum()[:-1]

    def draw(self, random: np.random.Generator, verticals: Codes) -> Codes:
        """A placement within each of `verticals`."""
        return np.searchsorted(self._running_shares, verticals + random.random(len(verticals)))

    def table(self) -> pa.Table:
        return pa.table(decode(self.fields))
