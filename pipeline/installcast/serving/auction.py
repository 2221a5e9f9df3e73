"""Bids, and the generalized second-price auction by eCPM."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from installcast.config import Settings
from installcast.schema.columns import stored_name
from installcast.schema.roles import Task
from installcast.serving.messages import RankedAd

MAX_BID = 1e12
_IS_OPTIMIZED = {"cpc": False, "cpcv": False, "ocpc": True, "ocpcv": True}
_BID_ROLES = ("pricing_type", "bid", "target_cpi")


class Bid(NamedTuple):
    value: float  # for a click or completed view; or, if optimized, the target CPI
    optimized: bool

    def depends_on(self, task: Task) -> bool:
        """Whether the task's probability is a factor of the ad's eCPM."""
        return task == "ctr" or self.optimized


NO_BID = Bid(0.0, False)


@dataclass(frozen=True)
class BidReader:
    columns: tuple[str, ...]  # of the pricing type, the bid and the target CPI
    configured: bool  # whether the settings name a bid or a target

    @classmethod
    def of(cls, settings: Settings) -> "BidReader":
        """A role that the settings do not name is read from a column of the role's own name."""
        ads = settings.tables.ads
        named = [(ads and ads.column(role)) or settings.role_column(role) for role in _BID_ROLES]
        columns = (column or stored_name(role) for column, role in zip(named, _BID_ROLES, strict=True))
        return cls(tuple(columns), any(named[1:]))

    def read(self, ads: Iterable[Mapping[str, object]], has_cvr: bool) -> list[Bid]:
        """Where there are no bids at all, each ad is worth 1 an install, or 1 a click if there is no CVR model."""
        terms = [[ad.get(column) for column in self.columns] for ad in ads]
        if not self.configured and all(bid is None and target is None for _, bid, target in terms):
            return [Bid(1.0, has_cvr)] * len(terms)
        return [_bid(pricing, _amount(bid), _amount(target), has_cvr) for pricing, bid, target in terms]


def offer(
    ad: str | None, position: int | None, pctr: float | None, pcvr: float | None, bid: Bid, model_version: str
) -> RankedAd:
    """With no CTR model, every ad counts as clicked."""
    amount = bid.value * pcvr if bid.optimized and pcvr is not None else bid.value
    return RankedAd(ad, position, pctr, pcvr, amount, 1000 * (1 if pctr is None else pctr) * amount, model_version)


def outside_offer(candidate: str, ecpm: float) -> RankedAd:
    return RankedAd(candidate, None, None, None, ecpm, ecpm, None, outside=True)


def run_auction(offers: Iterable[RankedAd], k: int, reserve_ecpm: float) -> list[RankedAd]:
    """The best `k`, each priced at the least bid that would keep its place. A tie goes to the earlier offer."""
    ranked = [each for each in offers if each.ecpm >= reserve_ecpm and each.ecpm > 0]
    ranked.sort(key=attrgetter("ecpm"), reverse=True)
    for place, winner in enumerate(ranked[:k], start=1):
        runner_up = ranked[place].ecpm if place < len(ranked) else reserve_ecpm
        winner.price = winner.bid * (runner_up / winner.ecpm)
    return ranked[:k]


def _bid(pricing: object, bid: float, target: float, has_cvr: bool) -> Bid:
    optimized = not bid if pricing is None else _IS_OPTIMIZED.get(str(pricing).lower())
    if optimized is None:
        return NO_BID
    return Bid(target, True) if optimized and has_cvr else Bid(bid, False)


def _amount(given: object) -> float:
    try:
        amount = float(given) if isinstance(given, str | float) else math.nan
    except ValueError:
        return 0.0
    return amount if 0 < amount <= MAX_BID else 0.0
