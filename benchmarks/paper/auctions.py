"""A day's requests put through the ranker's auction, with outcomes drawn from the marketplace's truth."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from installcast import Ranker
from installcast.simulator import VERTICALS, Marketplace, Requests

# The simulator has no targeting or pacing. A draw by budget stands in for both, or a few ads would win everything.
ELIGIBLE_ADS = 50
# The auction is unified: an ad that is not for an app competes too. Its eCPM is log-normal around three times that
# of an average ad at the median target CPI.
_OUTSIDE_MULTIPLE, _OUTSIDE_SPREAD, _MEDIAN_TARGET_CPI = 3, 0.5, 3.0
# Outcomes cost far less than auctions, so each auction stands for this many like it.
DRAWS = 20
_FIRST_REQUEST = 50_000_000  # apart from the requests in the logs
_LOOKED_UP = ("served_at", "user_id", "placement_id")


@dataclass(frozen=True)
class Auctions:
    """Every policy meets the same requests, eligible ads, outside bids and random draws."""

    market: Marketplace
    requests: Requests
    messages: list[dict[str, Any]]

    @classmethod
    def of(cls, market: Marketplace, day: int, count: int) -> Self:
        random, requests = market.scenario.random("closed loop"), market.requests(day, count, _FIRST_REQUEST)
        ids = market.catalogue(day)["ad_id"].to_numpy()
        eligible = ids[market.demand.draw(random, day, count * ELIGIBLE_ADS)].reshape(count, ELIGIBLE_ADS)
        usual = np.array([1000 * each.ctr * each.cvr * _MEDIAN_TARGET_CPI for each in VERTICALS])
        outside = _OUTSIDE_MULTIPLE * usual[market.verticals(requests)] * random.lognormal(0, _OUTSIDE_SPREAD, count)
        features = market.describe(requests).select([*_LOOKED_UP, *requests.context]).to_pylist()
        messages = [
            {"features": row, "ads": ads, "outside": [{"id": "outside", "ecpm": ecpm}], "k": 1}
            for row, ads, ecpm in zip(features, eligible.tolist(), outside.tolist(), strict=True)
        ]
        return cls(market, requests, messages)

    def cells(self, ranker: Ranker) -> pd.DataFrame:
        """What the ranker's app-install ads come to in the end, by vertical and campaign."""
        winners = [ranker.rank(message).ads[0] for message in self.messages]
        won = np.array([place for place, winner in enumerate(winners) if not winner.outside], dtype=int)
        ids = pd.Index(self.market.catalogue(self.requests.day)["ad_id"].to_numpy())
        ads = np.repeat(ids.get_indexer(pd.Index([winners[place].id for place in won])), DRAWS)
        prices = np.repeat([winners[place].price for place in won], DRAWS)
        draws = self.market.scenario.random("closed loop luck").random((len(winners), DRAWS, 4))
        shown = replace(self.requests.take(np.repeat(won, DRAWS)), draws=draws[won].reshape(-1, 4))
        outcomes, demand = self.market.outcomes(shown, ads), self.market.demand
        spend = prices * outcomes.clicked
        rows = {
            "vertical": np.array([each.name for each in VERTICALS])[self.market.verticals(shown)],
            "campaign": demand.fields["campaign"].codes[ads],
            "impressions": 1,
            "clicks": outcomes.clicked,
            "installs": outcomes.converted,
            "matured_clicks": outcomes.clicked,
            "spend": spend,
            "targeted_spend": spend,
            "installs_due": spend / demand.target_cpis[ads],
        }
        return pd.DataFrame(rows).groupby(["vertical", "campaign"]).sum().astype(float).reset_index()
