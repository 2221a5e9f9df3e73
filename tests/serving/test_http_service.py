import json
import time
from dataclasses import asdict

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from installcast.serving.service import create_app
from tests.serving.handmade import random_model

REQUEST = {"User ID": "u3", "slot": "front", "os": "7", "depth": 2, "ts": "2026-03-03T12:00:00Z"}


def client_of(market, token=None, **serving):
    market.configure(**serving)
    return TestClient(create_app(market.ranker(), market.project.settings.serving, token))


@pytest.mark.parametrize("route", ["rank", "score", "explain"])
def test_routes_answer_as_the_class_does(market, route):
    body = {"features": REQUEST, "ads": ["ad001", "ad002"]}
    answer = client_of(market).post(f"/v1/{route}", content=json.dumps(body))
    assert answer.json() == json.loads(json.dumps(asdict(getattr(market.ranker(), route)(body))))


def test_bad_requests_are_refused_with_the_cause(market):
    client = client_of(market, max_ads=5, max_request_bytes=5000)
    for body, status, cause in [
        ("", 422, "invalid JSON"),
        ("[" * 4000, 422, "invalid JSON"),
        (b'{"features": {"os": "\xff"}}', 422, "invalid JSON"),
        ('{"features": {"User ID": "\\ud800"}}', 422, "invalid JSON"),
        ("[]", 422, "request: input should be an object"),
        ("{}", 422, "features: field required"),
        ('{"features": {}, "top": 3}', 422, "top: unknown key"),
        ('{"features": {}, "k": 0}', 422, "k: input should be greater"),
        ('{"features": {}, "reserve_ecpm": NaN}', 422, "reserve_ecpm: input should be a finite number"),
        ('{"features": {}, "outside": [{"id": "x", "ecpm": -1}]}', 422, "outside.0.ecpm"),
        ('{"features": {}, "ads": ["a", null]}', 422, "ads.1: expected an id"),
        ('{"features": {}, "ads": [1, 2, 3, 4, 5, 6]}', 422, "serving.max_ads"),
        ('{"features": {"os": ["7"]}}', 422, "'os' must be text"),
        ('{"features": {"depth": 1%s}}' % ("0" * 400), 422, "too large a number"),
        ('{"features": {"ts": "yesterday"}}', 422, "'yesterday' is not a time"),
        ('{"features": {"ts": 1e300}}', 422, "is not a time"),
        ('{"features": {}, "time": "0001-01-01T00:00:00+05:00"}', 422, "from 2000 to 2099"),
        ('{"features": {"os": "%s"}}' % ("x" * 5000), 413, "serving.max_request_bytes"),
    ]:
        answer = client.post("/v1/rank", content=body)
        assert (answer.status_code, cause in answer.json()["detail"]) == (status, True), (body[:60], answer.text)


def test_the_token_guards_scores_metrics_and_details(market):
    client, body = client_of(market, token="sesame"), {"features": REQUEST}
    for headers in ({}, {"Authorization": "Bearer other"}, {"Authorization": "Bearer é".encode("latin-1")}):
        assert client.post("/v1/rank", json=body, headers=headers).status_code == 401
        assert client.get("/metrics", headers=headers).status_code == 401
        assert client.get("/health", headers=headers).json()["models"] == []
    headers = {"Authorization": "Bearer sesame"}
    assert client.post("/v1/rank", json=body, headers=headers).status_code == 200
    health = client.get("/health", headers=headers).json()
    assert (health["status"], health["catalogue_ads"], len(health["models"])) == ("ok", 300, 2)


def test_metrics_count_unknown_values_and_give_ages(market):
    client = client_of(market)
    for os in ("7", "7", "new", ["bad"]):
        client.post("/v1/rank", json={"features": REQUEST | {"os": os}})
    families = text_string_to_metric_families(client.get("/metrics").text)
    value = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert value["installcast_answers_total", "control"] == 3
    assert value["installcast_unknown_values_total", "os"] == 1
    assert value["installcast_request_seconds_count", "rank", "422"] == 1
    since_march_3 = time.time() - 1772496000
    assert value["installcast_model_age_seconds", "control", "mail", "mail"] == pytest.approx(since_march_3, abs=600)
    assert value["installcast_snapshot_age_seconds", "admitted/ads"] == pytest.approx(since_march_3 + 86400, abs=600)


def test_openapi_describes_requests_and_answers(market):
    described = client_of(market).get("/openapi.json").json()
    rank = described["paths"]["/v1/rank"]["post"]
    assert rank["requestBody"]["content"]["application/json"]["schema"]["$ref"].endswith("/RankRequest")
    assert {"pctr", "pcvr", "bid", "ecpm", "price"} <= set(described["components"]["schemas"]["RankedAd"]["properties"])


def test_the_service_takes_up_a_champion_by_itself(market):
    with client_of(market, refresh_seconds=0.01) as client:
        market.promote("global", "newer", {"ctr": random_model(5)})
        answers = (client.post("/v1/rank", json={"features": REQUEST}).json() for _ in range(100_000))
        assert any(answer["ads"][0]["model_version"] == "newer" for answer in answers)
