"""The ad server whose decisions the logs record. It ignores the user, so the logs carry no targeting bias."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.special import expit, logit

from installcast.simulator.fields import Codes, Floats
from installcast.simulator.marketplace import Marketplace
from installcast.simulator.requests import Requests
from installcast.simulator.supply import VERTICALS

_BUCKETS = ("control", "treatment")
_SHARE_OF_EFFECTS_KNOWN = 0.5
_SCORE_NOISE = 0.35
_PRICE_TO_BID = (0.7, 1.0)


@dataclass(frozen=True)
class Served:
    """For each request: the ad shown, the price of its outcome, the bucket's name and the server's own pCTR."""

    ads: Codes
    prices: Floats
    buckets: pa.Array
    scores: Floats


def serve_by_budget(market: Marketplace, requests: Requests) -> Served:
    """Show ads in proportion to their budgets. Both buckets are served alike, so the logs are an A/A test."""
    random = market.scenario.random("serving", int(requests.numbers[0]))
    demand, verticals = market.demand, market.verticals(requests)
    ads = demand.draw(random, requests.day, len(requests))
    ctrs, cvrs = np.array([(vertical.ctr, vertical.cvr) for vertical in VERTICALS]).T
    bids = np.where(demand.is_optimized[ads], demand.target_cpis[ads] * cvrs[verticals], demand.bids[ads])
    effects = market.clicking.field_margins(requests, ads) - market.typical_field_margins[verticals]
    margins = logit(ctrs)[verticals] + _SHARE_OF_EFFECTS_KNOWN * effects + random.normal(0, _SCORE_NOISE, len(ads))
    return Served(
        ads=ads,
        prices=bids * random.uniform(*_PRICE_TO_BID, len(ads)),
        buckets=pa.array(_BUCKETS).take(requests.users % len(_BUCKETS)),
        scores=expit(margins),
    )
