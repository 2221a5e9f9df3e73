from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from installcast.serving.exploration import chance_to_lead
from tests.serving.handmade import random_requests

REQUEST = random_requests(1)[0] | {"slot": "front"}
ADS = [f"ad{number:03}" for number in (1, 2, 3, 4, 290, 291)]  # the models have seen all but the last two


@pytest.fixture
def uncertain(market):
    def with_variances(model):
        first, *others = model.terms
        variances = np.where(np.arange(first.size) == 0, 4, 0.3).astype(np.float32)
        return replace(model, terms=(replace(first, variances=variances), *others))

    market.promote("global", "unsure", {task: with_variances(each) for task, each in market.models["global"].items()})
    return market


def test_the_chance_to_lead_is_that_of_simulated_draws():
    means, spreads = np.array([0, -0.1, -0.3, -2.5, -0.2, -9]), np.array([0.05, 0.3, 0, 1.0, 0.02, 0.1])
    draws = means + spreads * np.random.default_rng(0).standard_normal((400_000, 6))
    chances = [chance_to_lead(ad, means, spreads) for ad in (0, 1, 3)]
    np.testing.assert_allclose(chances, np.bincount(draws.argmax(axis=1))[[0, 1, 3]] / len(draws), rtol=0.04)


@pytest.mark.parametrize("ads", [ADS, [{"ad_id": ad} for ad in ADS]], ids=["ids", "objects"])
def test_ads_win_as_often_as_their_propensity_says_and_pay_no_more_than_they_bid(uncertain, ads):
    request = {"features": REQUEST, "ads": ads, "k": 2, "outside": [{"id": "brand", "ecpm": 0.01}]}
    greedy = uncertain.ranker().rank(request)
    assert (greedy.explored, greedy.propensity) == (False, 1)
    uncertain.configure(exploration=0.5)
    ranker = uncertain.ranker()
    answers = [ranker.rank(request | {"request_id": str(number)}) for number in range(1200)]

    assert ranker.rank(request | {"request_id": "7"}) == answers[7]
    assert np.mean([each.explored for each in answers]) == pytest.approx(0.5, abs=0.05)
    assert all(0 <= ad.price <= ad.bid for each in answers for ad in each.ads)
    for each in (each for each in answers if not each.explored):
        assert [(ad.id, ad.price) for ad in each.ads] == [(ad.id, pytest.approx(ad.price)) for ad in greedy.ads]
    wins, propensities = (
        Counter(each.ads[0].id for each in answers),
        {each.ads[0].id: each.propensity for each in answers},
    )
    assert len(wins) > 2
    for ad, count in wins.items():
        assert abs(count - 1200 * propensities[ad]) < 4 * np.sqrt(1200 * propensities[ad]) + 1


def test_a_draw_does_not_lift_an_ad_over_the_reserve(uncertain):
    request = {"features": REQUEST, "ads": ADS, "k": 6}
    reserve = uncertain.ranker().rank(request).ads[1].ecpm * 0.999
    uncertain.configure(exploration=1)
    ranker = uncertain.ranker()
    for _ in range(50):
        winners = ranker.rank(request | {"reserve_ecpm": reserve}).ads
        assert len(winners) == 2
        assert all(ad.ecpm * ad.price / ad.bid >= reserve * (1 - 1e-9) for ad in winners)
    assert ranker.rank(request | {"reserve_ecpm": 1e9}).propensity is None
