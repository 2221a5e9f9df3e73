from dataclasses import replace

import numpy as np
import pytest

from tests.serving.handmade import DAY, random_model, random_requests, random_tables

TERMS = {
    "ad001": ("CPM", "40", None, None),
    "ad002": ("cpi", "2", None, None),
    "ad003": ("CPI", None, "3", None),
    "ad004": ("ROAS", None, None, "0.5"),
    "ad005": ("ROAS", "1", None, None),
    "ad006": ("flat", "1", None, None),
    "ad007": ("CPC", "-1", None, None),
}
COLUMNS = ("c_pricing", "c_max_bid", "c_goal", "c_target_roas")
REQUEST = random_requests(1)[0] | {"slot": "front"}


@pytest.fixture
def priced(market):
    ads = random_tables(0)["admitted/ads"]
    ads["c_target_roas"] = [None] * len(ads["c_id"])
    for ad, terms in TERMS.items():
        for column, value in zip(COLUMNS, terms, strict=True):
            ads[column][ads["c_id"].index(ad)] = value
    market.store({"admitted/ads": ads}, DAY.replace(day=3))
    market.tables = random_tables(0) | {"admitted/ads": ads}
    return market


@pytest.mark.parametrize("as_objects", [False, True])
def test_each_pricing_type_gives_its_ecpm_and_each_skipped_ad_its_reason(priced, as_objects):
    pays, size = random_model(4), replace(random_model(5), scale=80)
    priced.promote("global", "valued", priced.models["global"] | {"value": replace(pays, size=size)})
    ids = [*TERMS, "new"]
    ads = [{"ad_id": ad} for ad in ids]
    ranking = priced.ranker().rank({"features": REQUEST, "ads": ads if as_objects else ids, "k": 9})

    rows, (pctr, pcvr) = priced.rows(REQUEST, ads), priced.expected(REQUEST, ads)
    value, installs = pcvr * pays.predict(rows) * 80 * size.predict(rows), 1000 * pctr * pcvr
    expected = [(40, 40), (2, 2 * installs[1]), (3, 3 * installs[2]), (2 * value[3], 2000 * pctr[3] * value[3])]
    by_id = sorted(ranking.ads, key=lambda ad: ad.id)
    np.testing.assert_allclose([(ad.bid, ad.ecpm) for ad in by_id], expected)
    np.testing.assert_allclose([ad.value for ad in by_id], value[:4])
    assert [ad.ecpm for ad in ranking.ads] == sorted((ad.ecpm for ad in by_id), reverse=True)
    assert ranking.skipped == ["ad005", "ad006", "ad007", "new"]
    assert ranking.skipped_reasons == {
        "ad005": "it has no positive target_roas",
        "ad006": "the pricing type 'flat' is unknown",
        "ad007": "it has no positive bid",
        "new": "it has no positive bid" if as_objects else "the catalogue lacks it",
    }


def test_an_ad_is_skipped_where_no_model_prices_what_it_buys(priced):
    priced.promote("global", "clicks", {"ctr": random_model(1)})
    ranking = priced.ranker().rank({"features": REQUEST, "ads": ["ad001", "ad002", "ad004"]})
    assert [ad.id for ad in ranking.ads] == ["ad001"]
    assert set(ranking.skipped_reasons.values()) == {"no CVR model serves it"}
