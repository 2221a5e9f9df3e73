import subprocess
import sys
from datetime import date, datetime

import numpy as np
import pytest

from installcast import InstallcastError, RankRequest
from installcast.schema.errors import InputError
from tests.serving.handmade import DAY, NOON, SETTINGS, random_model, random_requests, random_tables

REQUEST = {"User ID": "u3", "slot": "front", "os": "7", "depth": "2", "ts": "2026-03-03T12:00:00Z"}


def assert_winners(ranking, offers, k=3):
    assert [ad.id for ad in ranking.ads] == [offer[0] for offer in offers[:k]]
    for ad, offer, runner_up in zip(ranking.ads, offers, offers[1:], strict=False):
        assert (ad.pctr, ad.pcvr, ad.bid, ad.ecpm) == pytest.approx(offer[1:], rel=1e-12)
        assert ad.price == pytest.approx(runner_up[4] / 1000 / ad.pctr, rel=1e-12)


def pctr_of(ranker, changes=(), **options):
    return ranker.score({"features": REQUEST | dict(changes), "ads": ["ad001"], **options}).ads[0].pctr


@pytest.mark.parametrize("folded_crosses", [None, 0, 2])
def test_the_catalogues_winners_are_those_of_scoring_every_row(market, folded_crosses):
    market.configure(folded_crosses=folded_crosses)
    ranker = market.ranker()
    for request in random_requests(20):
        assert_winners(ranker.rank(RankRequest(features=request, k=5)), market.auction(request), k=5)


@pytest.mark.parametrize("count", [4, 100])
def test_only_eligible_ads_compete(market, count):
    ranker, eligible = market.ranker(), [f"ad{number:03}" for number in range(2 * count, 0, -2)]
    for request in random_requests(10):
        ranking = ranker.rank({"features": request, "ads": [*eligible, eligible[0], "gone"]})
        assert_winners(ranking, market.auction(request, eligible))
        assert ranking.skipped == ["gone"]
    assert ranker.rank({"features": REQUEST, "ads": []}).ads == []


def test_inline_ads_get_the_tables_columns_unless_they_bring_their_own(market):
    ads = [
        {"ad_id": "ad001", "seen": "once"},
        {"ad_id": "ad002", "seen": "never", "campaign": "c9"},
        {"ad_id": "brand new", "seen": None, "campaign": "c7", "rating": "4.5"},
    ]
    ranker = market.ranker()
    for request in random_requests(20):
        scored = ranker.score({"features": request, "ads": ads}).ads
        expected = np.transpose(market.expected(request, ads))
        np.testing.assert_allclose([(ad.pctr, ad.pcvr) for ad in scored], expected, rtol=1e-12)
        assert [ad.id for ad in scored] == [ad["ad_id"] for ad in ads]


def test_inline_and_catalogue_ads_meet_in_one_auction(market):
    ads = [{"ad_id": "new", "campaign": "c7", "max_bid": 900, "pricing": "CPC"}, "ad005", {"ad_id": "no bid"}]
    ranking = market.ranker().rank({"features": REQUEST, "ads": ads, "outside": [{"id": "brand", "ecpm": 1e-6}]})
    assert [(ad.id, ad.position, ad.outside) for ad in ranking.ads] == [
        ("new", 0, False),
        ("ad005", 1, False),
        ("brand", None, True),
    ]
    assert ranking.ads[1].ecpm == pytest.approx(market.auction(REQUEST, ["ad005"])[0][4])
    assert ranking.skipped == ["no bid"]


def test_global_serves_unknown_verticals_and_tasks_that_a_vertical_lacks(market):
    ranker = market.ranker()
    versions = {
        slot: ranker.rank({"features": REQUEST | {"slot": slot}}).ads[0].model_version
        for slot in ("inbox", "front", "new")
    }
    assert versions == {"inbox": "mail+global", "front": "global", "new": "global"}
    assert ranker.rank({"features": {"vertical": "mail"}}).ads[0].model_version == "mail+global"


def test_verticals_may_divide_the_ads(market):
    tables = {"ads": SETTINGS["tables"]["ads"] | {"columns": SETTINGS["tables"]["ads"]["columns"] | {"vertical": "v"}}}
    market.configure(SETTINGS | {"tables": tables})
    stored = random_tables(0)
    stored["admitted/ads"]["c_v"] = ["mail" if int(ad[2:]) % 2 else "other" for ad in stored["admitted/ads"]["c_id"]]
    market.store(stored, date(2026, 3, 3))
    ids = [ad["c_id"] for ad in market.ads()]
    offers = market.auction(REQUEST, ids[::2]) + market.auction(
        REQUEST, ids[1::2], market.models["global"] | market.models["mail"]
    )
    assert_winners(market.ranker().rank({"features": REQUEST, "k": 20}), sorted(offers, key=lambda row: -row[4]), 20)


@pytest.mark.parametrize(
    ("given", "logged"),
    [(7, "7"), (7.0, "7"), (4, "4.0"), (4.5, "4.50"), (True, "true"), (" NA ", "NA"), (12345678901234567891,) * 2],
)
def test_json_values_encode_as_the_logs_text_did(market, given, logged):
    expected = market.expected(REQUEST | {"os": str(logged)}, [{"ad_id": "ad001"}])[0][0]
    assert expected != market.expected(REQUEST | {"os": "unheard of"}, [{"ad_id": "ad001"}])[0][0]
    assert pctr_of(market.ranker(), {"os": given}) == pytest.approx(expected, rel=1e-12)


def test_names_numbers_and_placeholders_are_read_as_in_the_log(market):
    ranker = market.ranker()
    respelt = {"user  id": "u3", "SLOT": "front", "os": "7", "depth": 2, "unused": 1}
    assert ranker.score({"features": respelt, "ads": ["ad001"], "time": NOON}).ads[0].pctr == pctr_of(ranker)
    assert pctr_of(ranker, {"User ID": "u0"}) == pctr_of(ranker, {"User ID": None}) != pctr_of(ranker)
    assert pctr_of(ranker, {"depth": float("nan")}) == pctr_of(ranker, {"depth": ""}) != pctr_of(ranker)
    assert pctr_of(ranker, {"os": "007"}) != pctr_of(ranker)


@pytest.mark.parametrize(
    "time",
    ["2026-03-03 14:10:00+02:00", "2026-03-03 12:00:00 UTC", 1772539200, "1772539200000", "03.03.26 21h", NOON],
)
def test_the_hour_is_taken_in_utc_from_any_spelling(market, time):
    log = SETTINGS["logs"]["impressions"] | {"time_zone": "Asia/Tokyo", "time_format": "%d.%m.%y %Hh"}
    market.configure(SETTINGS | {"logs": {"impressions": log}})
    ranker = market.ranker()
    assert pctr_of(ranker, {"ts": time}) == pctr_of(ranker) != pctr_of(ranker, {"ts": "2026-03-03 12:00:00"})
    assert pctr_of(ranker, time=datetime.fromisoformat("2026-03-03 21:00")) == pctr_of(ranker)


def test_numbers_may_have_the_logs_decimal_and_grouping_marks(market):
    ranker = market.ranker()
    assert pctr_of(ranker, {"depth": "1,200.5"}) == pctr_of(ranker, {"depth": 1200.5})
    assert pctr_of(ranker, {"depth": "2,6"}) == pctr_of(ranker, {"depth": None})
    market.configure(SETTINGS | {"logs": {"impressions": SETTINGS["logs"]["impressions"] | {"decimal": ","}}})
    assert pctr_of(market.ranker(), {"depth": "2,6"}) == pctr_of(ranker, {"depth": 2.6}) != pctr_of(ranker)


def test_a_day_reads_the_snapshots_that_training_would_have(market):
    before = pctr_of(market.ranker())
    newer = {kind: rows for kind, rows in random_tables(5).items() if kind.startswith("snapshots")}
    market.store(market.tables | newer, date(2026, 3, 3))
    assert pctr_of(market.ranker(day=date(2026, 3, 3))) == before
    after = pctr_of(market.ranker(day=date(2026, 3, 4)))
    assert before != after == pytest.approx(market.expected(REQUEST, [{"ad_id": "ad001"}])[0][0])
    assert pctr_of(market.ranker()) == after


def test_unknown_fields_are_named(market):
    ranking = market.ranker().rank({"features": REQUEST | {"os": "new", "seen": "once", "User ID": "stranger"}})
    assert ranking.unknown_fields == ["os"]


def test_an_explanation_adds_up_to_the_score(market):
    ranker = market.ranker()
    explained = ranker.explain({"features": REQUEST, "ads": ["ad001"]}).ads[0].tasks["ctr"]
    margin = explained.intercept + sum(term.weight for term in explained.terms)
    assert 1 / (1 + np.exp(-margin)) == pytest.approx(pctr_of(ranker)) == explained.probability
    terms, model = {term.fields: term for term in explained.terms}, market.models["global"]["ctr"]
    weights = next(term.weights for term in model.terms if term.fields == ("os",))
    assert terms["os",].weight == weights[model.encoders["os"].encode_one("7")]
    assert (terms["hour_of_day", "os"].values, terms["os",].known, terms["seen",].known) == (("12", "7"), True, False)


def test_one_task_and_no_catalogue_or_bids(market, make_project):
    log = {"path": "none.csv", "columns": {"user": "User ID", "converted": "installed"}}
    market.configure({"logs": {"clicks": log}, "features": {"demand": ["campaign"]}})
    market.promote("global", "installs", {"cvr": random_model(2)})
    ranker, ads = market.ranker(), [{"id": f"ad{number}", "campaign": f"c{number}"} for number in range(6)]
    scored = ranker.score({"features": REQUEST, "ads": ads, "time": NOON}).ads
    winners = ranker.rank({"features": REQUEST, "ads": ads, "time": NOON}).ads
    assert {ad.pctr for ad in scored} == {None}
    assert [ad.id for ad in winners] == [ad.id for ad in sorted(scored, key=lambda ad: -ad.pcvr)[:3]]
    bidding = [ads[0] | {"bid": 0.4}, ads[1] | {"target_cpi": 0.1}]
    winners = ranker.rank({"features": REQUEST, "ads": bidding, "time": NOON}).ads
    assert [ad.bid for ad in winners] == [0.4, 0.1 * scored[1].pcvr]
    with pytest.raises(InputError, match="no ads table"):
        ranker.rank({"features": REQUEST})
    with pytest.raises(InputError, match="give each ad as an object"):
        ranker.score({"features": REQUEST, "ads": ["c1"]})


def test_ads_that_cannot_bid_are_left_out(market):
    tables = random_tables(0)
    ads = tables["admitted/ads"]
    ads["c_pricing"][:4] = ["flat", "CPC", "oCPC", None]
    ads["c_max_bid"][:4], ads["c_goal"][:4] = ["9", None, "9", "0.7"], ["9", "9", "-1", "9"]
    market.store(tables, date(DAY.year, 3, 3))
    ranking = market.ranker().rank({"features": REQUEST, "ads": ads["c_id"][:4]})
    assert ranking.skipped == ads["c_id"][:3]
    assert [ad.bid for ad in ranking.ads] == [0.7]


def test_with_no_champion_the_ranker_says_how_to_get_one(make_project):
    from installcast import Ranker

    with pytest.raises(InstallcastError, match="no champion yet; `installcast run"):
        Ranker(make_project(SETTINGS).settings.file)


def test_imports_stay_light():
    heavy = ["airflow", "torch", "lightgbm", "great_expectations", "mlflow", "duckdb", "sklearn", "fastapi"]
    script = (
        "import sys, installcast; assert 'numpy' not in sys.modules; installcast.Ranker;"
        f"print([name for name in {heavy} if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
