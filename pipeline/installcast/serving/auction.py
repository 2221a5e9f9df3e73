"""Bids, and the generalized second-price auction by eCPM."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal, NamedTuple

from installcast.config import Settings
from installcast.schema.columns import stored_name
from installcast.schema.roles import BID_ROLES
from installcast.serving.messages import RankedAd

MAX_BID = 1e12
PAUSED = "paused"  # a column of the catalogue, which no request can bring

Pricing = Literal["cpm", "cpc", "ocpc", "cpi", "roas"]
# pCTR, pCVR and the expected value of a click. Each is empty where no model gives it.
Predictions = tuple[float | None, float | None, float | None]

_PRICING: dict[str, Pricing] = {
    **{"cpm": "cpm", "cpc": "cpc", "cpcv": "cpc", "ocpc": "ocpc", "ocpcv": "ocpc"},
    **{"cpi": "cpi", "roas": "roas"},
}
_ECPM = attrgetter("ecpm")
_IN_ECPM: dict[Pricing, tuple[str, ...]] = {
    "cpm": (),
    "cpc": ("ctr",),
    "ocpc": ("ctr", "cvr"),
    "cpi": ("ctr", "cvr"),
    "roas": ("ctr", "cvr", "value", "size"),
}


class Bid(NamedTuple):
    amount: float  # the bid or the target CPI; under `roas`, one over the target
    pricing: Pricing = "cpc"
    fault: str | None = None  # why the amount is 0

    def depends_on(self, model: str) -> bool:
        """Whether that model's probability is a factor of the ad's eCPM."""
        return model in _IN_ECPM[self.pricing]

    def per_impression(self, size_scale: float) -> float:
        """What an impression would be worth if all those probabilities were 1."""
        return self.amount * {"cpm": 1 / 1000, "roas": size_scale}.get(self.pricing, 1)


@dataclass(frozen=True)
class BidReader:
    columns: tuple[str, ...]  # of `BID_ROLES`
    configured: bool  # whether the settings name a bid or a target

    @classmethod
    def of(cls, settings: Settings) -> "BidReader":
        """A role that the settings do not name is read from a column of the role's own name."""
        ads = settings.tables.ads
        named = [(ads and ads.column(role)) or settings.role_column(role) for role in BID_ROLES]
        columns = (column or stored_name(role) for column, role in zip(named, BID_ROLES, strict=True))
        return cls(tuple(columns), any(named[1:]))

    def read(self, ads: Iterable[Mapping[str, object]], tasks: Collection[str]) -> list[Bid]:
        """Where there are no bids at all, each ad is worth 1 an install, or 1 a click if `tasks` lack CVR."""
        terms = [[ad.get(column) for column in (PAUSED, *self.columns)] for ad in ads]
        unpriced = not self.configured and all(amount is None for _, _, *amounts in terms for amount in amounts)
        default = Bid(1.0, "ocpc" if "cvr" in tasks else "cpc")
        return [
            Bid(0.0, fault=PAUSED) if paused else default if unpriced else _bid(tasks, kind, *map(_amount, amounts))
            for paused, kind, *amounts in terms
        ]


def offer(ad: str | None, position: int | None, predictions: Predictions, bid: Bid, model_version: str) -> RankedAd:
    """With no CTR model, every ad counts as clicked."""
    (pctr, pcvr, value), amount, pricing = predictions, bid.amount, bid.pricing
    charged = 1000 if pctr is None else 1000 * pctr  # the times that it pays in a thousand impressions
    if pricing == "ocpc":
        amount *= pcvr or 0
    elif pricing == "roas":
        amount *= value or 0
    elif pricing == "cpi":
        charged *= pcvr or 0
    elif pricing == "cpm":
        charged = 1
    return RankedAd(ad, position, pctr, pcvr, amount, charged * amount, model_version, 0.0, False, {}, value)


def outside_offer(candidate: str, ecpm: float) -> RankedAd:
    return RankedAd(candidate, None, None, None, ecpm, ecpm, None, outside=True)


def run_auction(offers: Iterable[RankedAd], k: int, reserve_ecpm: float) -> list[RankedAd]:
    """The best `k`, each priced at the least bid that would keep its place. A tie goes to the earlier offer."""
    winners: list[RankedAd] = []
    for each in sorted(offers, key=_ECPM, reverse=True):
        if (ecpm := each.ecpm) < reserve_ecpm or ecpm <= 0:
            break
        if winners:
            above = winners[-1]
            above.price = above.bid * (ecpm / above.ecpm)
            if len(winners) == k:
                return winners
        winners.append(each)
    if winners:
        winners[-1].price = winners[-1].bid * (reserve_ecpm / winners[-1].ecpm)
    return winners


def _bid(tasks: Collection[str], given: object, bid: float, target_cpi: float, target_roas: float = 0) -> Bid:
    if given is None:
        given = "cpc" if bid or not (target_cpi or target_roas) else "ocpc" if target_cpi else "roas"
    pricing = _PRICING.get(str(given).lower())
    if pricing is None:
        return Bid(0.0, fault=f"the pricing type {str(given)[:40]!r} is unknown")
    if pricing == "ocpc" and "cvr" not in tasks:
        return Bid(bid) if bid else Bid(0.0, fault="no CVR model serves it, and it has no bid")
    for task, name in (("cvr", "CVR"), ("value", "value")):
        if task in _IN_ECPM[pricing] and task not in tasks:
            return Bid(0.0, fault=f"no {name} model serves it")
    role, amount = {
        "ocpc": ("target_cpi", target_cpi),
        "cpi": ("bid or target_cpi", bid or target_cpi),
        "roas": ("target_roas", target_roas and min(1 / target_roas, MAX_BID)),
    }.get(pricing, ("bid", bid))
    return Bid(amount, pricing) if amount else Bid(0.0, fault=f"it has no positive {role}")


def _amount(given: object) -> float:
    try:
        amount = float(given) if isinstance(given, str | float) else math.nan
    except ValueError:
        return 0.0
    return amount if 0 < amount <= MAX_BID else 0.0
