from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.paper.auctions import DRAWS, Auctions
from installcast.simulator import Marketplace, Scenario


def test_outcomes_follow_the_truth_of_the_winners_and_outside_wins_earn_nothing():
    market = Marketplace(Scenario(seed=1, days=1, impressions_per_day=2000))
    auctions = Auctions.of(market, day=0, count=4000)
    winners = [
        SimpleNamespace(id=message["ads"][0], price=0.5, outside=place % 2 == 1)
        for place, message in enumerate(auctions.messages)
    ]
    answers = (SimpleNamespace(ads=[winner]) for winner in winners)
    totals = auctions.cells(SimpleNamespace(rank=lambda _: next(answers))).sum(numeric_only=True)

    ads = np.array([int(winner.id.removeprefix("ad")) for winner in winners[::2]])
    pctr, pcvr = market.probabilities(auctions.requests.take(np.arange(0, 4000, 2)), ads)
    assert totals["impressions"] == 2000 * DRAWS
    assert totals["clicks"] == pytest.approx(DRAWS * pctr.sum(), rel=0.05)
    assert totals["installs"] == pytest.approx(DRAWS * (pctr * pcvr).sum(), rel=0.12)
    assert totals["spend"] == 0.5 * totals["clicks"]
