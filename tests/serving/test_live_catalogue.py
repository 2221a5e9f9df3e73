import json

import pytest
from fastapi.testclient import TestClient

from installcast import InstallcastError
from installcast.serving.service import create_app
from tests.commands.network import command
from tests.serving.handmade import DAY, random_requests, random_tables

REQUEST = random_requests(1)[0] | {"slot": "front"}
NEW = {"campaign": "c3", "rating": 4.9, "pricing": "CPC", "max_bid": 900}


def winners(ranker, **request):
    return [ad.id for ad in ranker.rank({"features": REQUEST} | request).ads]


def test_a_paused_ad_stops_winning_in_every_ranker_until_it_is_resumed(market):
    first, other = market.ranker(), market.ranker()
    best, *rest = winners(first, k=4)
    first.update_ads({best: {"paused": True}})
    assert winners(first) == rest
    assert other.refresh() and not other.refresh()
    market.store(random_tables(0), DAY.replace(day=3))
    for ranker in (other, market.ranker()):
        ranker.refresh()
        assert winners(ranker) == rest
        for ad in (best, {"ad_id": best}):
            assert ranker.rank({"features": REQUEST, "ads": [ad]}).skipped_reasons == {best: "paused"}
    first.update_ads({best: {"paused": False}})
    assert winners(first)[0] == best


def test_an_added_ad_is_scored_by_its_columns_and_a_reset_returns_to_the_table(market):
    ranker = market.ranker()
    before = winners(ranker)
    ranker.update_ads({"fresh": {"columns": NEW}, "ad007": {"columns": {"Pricing": "CPM", "max_bid": 1e9}}})
    repriced, added, _ = ranker.rank({"features": REQUEST}).ads
    (pctr,), _ = market.expected(REQUEST, [{"ad_id": "fresh", "campaign": "c3", "rating": "4.9"}])
    assert (repriced.id, repriced.ecpm) == ("ad007", 1e9)
    assert (added.id, added.bid, added.pctr) == ("fresh", 900, pytest.approx(pctr))
    ranker.update_ads({"fresh": {"reset": True}, "ad007": {"reset": True}})
    assert winners(ranker) == before


@pytest.mark.parametrize(
    ("update", "cause"),
    [
        ({"ad07": {"paused": True}}, "the catalogue has no ad 'ad07'"),
        ({"ad007": {"columns": {"maxbid": 1}}}, "max_bid"),
        ({"ad007": {"columns": {"pricing": "CPC", "max_bid": "1,5"}}}, "no positive bid"),
        ({"fresh": {"columns": {"campaign": "c1"}}}, "could not bid"),
        ({"ad007": {"columns": {"campaign": ["c1"]}}}, "must be a number"),
        ({"ad007": {"pause": True}}, "unknown key"),
        ({" ": {"columns": NEW}}, "is not an ad's id"),
    ],
)
def test_a_bad_update_is_refused_whole(market, update, cause):
    ranker = market.ranker()
    before = winners(ranker)
    with pytest.raises(InstallcastError, match=cause):
        ranker.update_ads({before[0]: {"paused": True}} | update)
    assert winners(market.ranker()) == before


def test_the_command_and_the_route_change_ads_and_the_route_needs_a_token(market):
    ranker, settings = market.ranker(), market.project.settings
    best, body = winners(ranker)[0], {"ads": {"fresh": {"columns": NEW}}}
    assert TestClient(create_app(ranker, settings.serving)).patch("/v1/ads", json=body).status_code == 403
    client = TestClient(create_app(ranker, settings.serving, "sesame"))
    assert client.patch("/v1/ads", json=body).status_code == 401
    assert client.patch("/v1/ads", json=body, headers={"Authorization": "Bearer sesame"}).status_code == 204
    assert winners(ranker)[0] == "fresh"

    code, output, _ = command("ads", settings.file, best, "--pause", "--set", "max_bid=7", "--json")
    listed = {each["id"]: each for each in json.loads(output)["ads"]}
    assert (code, listed["fresh"]["added"], listed[best]["paused"]) == (0, True, True)
    assert listed[best]["columns"]["max_bid"]["value"] == "7"
    assert "added" in command("ads", settings.file)[1]
    assert command("ads", settings.file, best)[0] == 2
