import pyarrow as pa
import pytest

from installcast.serving import measure_n1, n1_params
from tests.serving.handmade import random_model, random_requests

REQUESTS = [request | {"slot": "front"} for request in random_requests(300)]


@pytest.fixture
def rows(market):
    """Each ad once, each shown to another request."""
    shown = [
        {"ad_id": ad["c_id"]} | {name: ad[f"c_{name}"] for name in ("pricing", "max_bid", "goal")}
        for ad in market.ads()
    ]
    tables = [market.rows(request, [ad]) for request, ad in zip(REQUESTS, shown, strict=True)]
    return pa.concat_tables(tables, promote_options="default")


def winners(ranker, k=3):
    rankings = (ranker.rank({"features": request, "k": k}) for request in REQUESTS)
    return [[(ad.id, round(ad.price, 9)) for ad in ranking.ads] for ranking in rankings]


@pytest.mark.parametrize("folded_crosses", [0, 2])
def test_the_curve_is_what_the_ranker_then_keeps(market, rows, folded_crosses):
    exact, exact_four = winners(market.ranker()), winners(market.ranker(), k=4)
    market.configure(folded_crosses=folded_crosses)
    measured = measure_n1(market.models["global"], rows, n1_params(market.project.settings))
    point = next(point for point in measured.curve if point.share == 0.2)
    market.promote("global", "shortlisting", market.models["global"], n1_share=0.2)
    kept = sum(found == wanted for found, wanted in zip(winners(market.ranker()), exact, strict=True)) / len(exact)
    assert point.kept == pytest.approx(kept)
    assert kept < 0.99
    assert (point.kept > point.kept_by_step_1) == bool(folded_crosses)
    assert measured.share == min(point.share for point in measured.curve if point.kept >= 0.99) > 0.2
    assert winners(market.ranker(), k=4) == exact_four, "a k that was not measured has every ad scored"


def test_weak_crosses_need_few_ads_in_step_2(market, rows):
    market.configure(folded_crosses=0)
    measured = measure_n1({"ctr": random_model(1, cross_size=0.01)}, rows, n1_params(market.project.settings))
    assert (measured.share, measured.kept, measured.exact, measured.ads) == (0.01, 1, False, 300)


def test_folding_every_cross_is_exact(market, rows):
    measured = measure_n1(market.models["global"], rows, n1_params(market.project.settings))
    assert (measured.share, measured.exact, {point.kept for point in measured.curve}) == (1, True, {1})
    assert measured.curve[0].kept_by_step_1 < 0.99


def test_logs_with_no_rows_ads_or_bids(market, rows):
    models, log = market.models["global"], {"path": "none.csv", "columns": {"clicked": "clicked"}}
    market.configure({"logs": {"impressions": log}, "features": {"demand": ["campaign"]}})
    assert measure_n1(models, rows[:0], n1_params(market.project.settings)).share == 1
    bare = rows.drop_columns(["c_pricing", "c_max_bid", "c_goal"])
    assert measure_n1(models, pa.concat_tables([bare, bare]), n1_params(market.project.settings)).ads == 300
