import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from installcast.model import Field, Model, TableTerm, Vocabulary
from installcast.serving.ad_index import AdIndex
from installcast.serving.auction import Bid, offer, outside_offer, run_auction

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

# Round values make ties common.
probabilities = st.sampled_from([0.1, 0.2, 0.5]) | st.floats(1e-9, 1)
pricings = st.sampled_from(["cpm", "cpc", "ocpc", "cpi"])
bids = st.builds(Bid, st.sampled_from([0.0, 0.5, 1.0]) | st.floats(1e-6, 1e6), pricings)
entrants = st.lists(st.tuples(probabilities, probabilities, bids) | st.floats(0, 500), max_size=12)
reserves = st.sampled_from([0, 50, 100]) | st.floats(0, 1000)


def offers_of(entries):
    return [
        offer(str(number), number, (*entry[:2], None), entry[2], "v")
        if isinstance(entry, tuple)
        else outside_offer(str(number), entry)
        for number, entry in enumerate(entries)
    ]


def test_a_worked_auction():
    offers = [
        offer("cpc", 0, (0.02, 0.1, None), Bid(0.5), "v"),
        offer("ocpc", 1, (0.04, 0.2, None), Bid(3, "ocpc"), "v"),
        outside_offer("brand", 12),
        offer("under the reserve", 2, (0.001, 0.1, None), Bid(1), "v"),
    ]
    winners = run_auction(offers, k=4, reserve_ecpm=2)
    assert [winner.id for winner in winners] == ["ocpc", "brand", "cpc"]
    figures = [(winner.bid, winner.ecpm, winner.price) for winner in winners]
    np.testing.assert_allclose(figures, [(0.6, 24, 0.3), (12, 12, 10), (0.5, 10, 0.1)])


@seeded
@given(entrants, st.integers(1, 5), reserves)
def test_winners_are_the_best_and_pay_what_keeps_their_place(entries, k, reserve):
    offers = offers_of(entries)
    winners = run_auction(offers, k, reserve)
    able = [each for each in offers if each.ecpm >= reserve and each.ecpm > 0]
    in_order = sorted(able, key=lambda each: (-each.ecpm, int(each.id)))
    assert [winner.id for winner in winners] == [each.id for each in in_order[:k]]
    for winner, runner_up in zip(winners, [*(each.ecpm for each in in_order[1:]), reserve], strict=False):
        assert 0 <= winner.price <= winner.bid
        assert winner.price * winner.ecpm / winner.bid == pytest.approx(runner_up)


@seeded
@given(entrants, reserves, st.floats(1, 100))
def test_the_winner_pays_no_more_for_bidding_more(entries, reserve, factor):
    winners = run_auction(offers_of(entries), 1, reserve)
    if winners and not winners[0].outside:
        pctr, pcvr, bid = entries[winners[0].position]
        entries[winners[0].position] = (pctr, pcvr, Bid(bid.amount * factor, bid.pricing))
        (again,) = run_auction(offers_of(entries), 1, reserve)
        assert (again.id, again.price) == (winners[0].id, pytest.approx(winners[0].price))


@seeded
@given(entrants, st.integers(1, 5), reserves)
def test_asking_for_more_ads_changes_no_price(entries, k, reserve):
    assert run_auction(offers_of(entries), k, reserve) == run_auction(offers_of(entries), k + 3, reserve)[:k]


margins = st.sampled_from([-2.0, 0.0]) | st.floats(-100, 100)


@seeded
@given(st.lists(st.tuples(margins, margins, bids), min_size=1, max_size=40), st.integers(1, 6))
def test_the_compiled_selection_is_a_stable_sort_by_ecpm(ads, count):
    ids = [str(number) for number in range(len(ads))]
    ctr, cvr, ad_bids = zip(*ads, strict=True)
    models = {
        task: Model(
            (Field(name="ad", column="c_ad", side="demand"),),
            (),
            {"ad": Vocabulary(tuple(ids), np.arange(1, len(ids) + 1, dtype=np.int32))},
            (0.0, 0.0),
            (TableTerm(("ad",), 1, np.array([0, *weights])),),
        )
        for task, weights in (("ctr", ctr), ("cvr", cvr))
    }
    index = AdIndex(models, dict.fromkeys(models, pa.table({"c_ad": ids})), ad_bids, None)
    codes = np.zeros(0, np.int64)
    alone = [index.best(codes, index.bidders[place : place + 1], 1, 1)[0] for place in range(len(index.bidders))]
    for ad, pctr, pcvr, ecpm in alone:
        assert (pctr, pcvr) == pytest.approx(1 / (1 + np.exp(-np.array(ads[int(ad)][:2]))))
        assert ecpm == pytest.approx(
            offer(None, None, (pctr, pcvr, None), ad_bids[int(ad)], "v").ecpm, rel=1e-14, abs=0
        )
    assert index.best(codes, index.bidders, 1, count) == sorted(alone, key=lambda row: -row[3])[:count]


def test_the_index_scores_any_number_of_tasks():
    ids, margins = ("a", "b"), {"ctr": [0.0, 1.0], "cvr": [2.0, -1.0], "value": [-3.0, 0.5]}
    field, encoders = Field(name="ad", column="c_ad", side="demand"), {"ad": Vocabulary(ids, np.array([1, 2]))}
    models = {
        task: Model((field,), (), encoders, (0, 0), (TableTerm(("ad",), 1, np.array([0, *weights])),))
        for task, weights in margins.items()
    }
    index = AdIndex(models, dict.fromkeys(models, pa.table({"c_ad": ids})), [Bid(1), Bid(9, "ocpc")], None)
    a, b = 1 / (1 + np.exp(-np.transpose(list(margins.values()))))
    best = index.best(np.zeros(0, np.int64), index.bidders, 1, 2)
    np.testing.assert_allclose(best, [[1, *b, 9000 * b[0] * b[1]], [0, *a, 1000 * a[0]]])
