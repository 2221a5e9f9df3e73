"""The ad server whose decisions the logs record.

It ignores the user, so the logs carry no targeting bias, unless the scenario drifts.
"""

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
_CANDIDATES = 3
_PRICE_TO_BID = (0.7, 1.0)


@dataclass(frozen=True)
class Served:
    """For each request: the ad shown, the price of its outcome, the bucket's name and the server's own pCTR."""

    ads: Codes
    prices: Floats
    buckets: pa.Array
    scores: Floats
    requests: Requests | None = None  # in order of their numbers, where they are not just those that were given


def serve_by_budget(market: Marketplace, requests: Requests) -> Served:
    """Show ads in proportion to their budgets. Both buckets are served alike, so the logs are an A/A test."""
    random = market.scenario.random("serving", int(requests.numbers[0]))
    demand, verticals = market.demand, market.verticals(requests)
    targets = market.scenario.drift
    ads = _targeted(market, requests, random) if targets else demand.draw(random, requests.day, len(requests))
    ctrs, cvrs = np.array([(vertical.ctr, vertical.cvr) for vertical in VERTICALS]).T
    bids = np.where(demand.is_optimized[ads], demand.target_cpis[ads] * cvrs[verticals], demand.bids[ads])
    effects = market.clicking.field_margins(requests, ads) - market.typical_field_margins[verticals]
    if targets:
        effects += market.clicking.interest_margins(requests, ads)
    margins = logit(ctrs)[verticals] + _SHARE_OF_EFFECTS_KNOWN * effects + random.normal(0, _SCORE_NOISE, len(ads))
    return Served(
        ads=ads,
        prices=bids * random.uniform(*_PRICE_TO_BID, len(ads)),
        buckets=pa.array(_BUCKETS).take(requests.users % len(_BUCKETS)),
        scores=expit(margins),
    )


def _targeted(market: Marketplace, requests: Requests, random: np.random.Generator) -> Codes:
    """Of a few running ads, drawn by budget, the one that seems to interest the user most."""
    hours = requests.context["hour_of_day"].codes
    candidates = np.empty((_CANDIDATES, len(requests)), dtype=np.int64)
    for hour in np.unique(hours).tolist():
        rows = np.flatnonzero(hours == hour)
        drawn = market.demand.draw(random, requests.day, _CANDIDATES * len(rows), hour)
        candidates[:, rows] = drawn.reshape(_CANDIDATES, -1)
    interests = np.array([market.clicking.interest_margins(requests, ads) for ads in candidates])
    seeming = _SHARE_OF_EFFECTS_KNOWN * interests + random.normal(0, _SCORE_NOISE, candidates.shape)
    return np.asarray(candidates[seeming.argmax(axis=0), np.arange(len(requests))])
