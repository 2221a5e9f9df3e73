"""Requests that are small on the wire, and would be large or slow if each part were repeated for each ad."""

import json
import tracemalloc

import pytest
from fastapi.testclient import TestClient

from installcast import Ranker
from installcast.model import ListEncoder
from installcast.serving import messages
from installcast.serving.service import create_app
from tests.serving.random_terms import RandomTerms

TOKEN = {"Authorization": "Bearer sesame"}
MANY_KEYS = dict.fromkeys(map("k{}".format, range(40_000)), "x")


@pytest.fixture
def terms(make_project):
    return RandomTerms(make_project, 0)


def client_of(terms):
    return TestClient(create_app(Ranker(terms.project), terms.project.settings.serving, "sesame"), headers=TOKEN)


def test_unread_columns_are_not_copied_for_each_ad(terms):
    ranker, request = Ranker(terms.project), {"features": terms.request(), "ads": ["ad001"] * 200}
    expected, unread = ranker.score(request), dict(list(MANY_KEYS.items())[:5000])
    tracemalloc.start()
    scores = ranker.score(request | {"features": request["features"] | unread})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores == expected
    assert peak < 5e6  # copies would take 40 MB


@pytest.mark.parametrize("route", ["rank", "score", "explain"])
def test_a_requests_list_is_split_once_for_each_model(terms, monkeypatch, route):
    split, cell_values = [], ListEncoder.cell_values
    monkeypatch.setattr(ListEncoder, "cell_values", lambda self, cell: split.append(cell) or cell_values(self, cell))
    apps = "x;y;z" * 100
    getattr(Ranker(terms.project), route)({"features": {"apps": apps}, "ads": [{"ad_id": "ad001"}] * 50})
    assert split.count(apps) == len(terms.models)


def test_an_explanation_shortens_a_long_value(terms):
    answer = client_of(terms).post("/v1/explain", json={"features": {"os": "x" * 90_000}, "ads": ["ad001"]}).json()
    (shown,) = (term["values"] for term in answer["ads"][0]["tasks"]["ctr"]["terms"] if term["fields"] == ["os"])
    assert shown == ["x" * 256 + "..."]


def test_what_is_too_large_is_refused_at_its_first_fault(terms, monkeypatch):
    faults, refusal = [], messages._refusal
    monkeypatch.setattr(messages, "_refusal", lambda error: faults.append(error.error_count()) or refusal(error))
    client, long, features = client_of(terms), "x" * 501, {"features": {}}
    for route, body, cause in [
        ("rank", features | {"ads": [None] * 100_000}, "ads: more than 10,000, which is serving.max_ads"),
        ("explain", features | {"ads": [None] * 101}, "ads: more than 100"),
        ("score", features | {"ads": [None] * 10_000}, "ads.0: expected an id, or"),
        ("rank", features | {"outside": [{}] * 10_001}, "outside: more than 10,000"),
        ("rank", features | {"outside": [{}] * 10_000}, "outside.0.id: field required"),
        ("rank", features | {"outside": [MANY_KEYS | {"id": 1, "ecpm": 1}]}, "outside.0.k0: unknown key"),
        ("score", MANY_KEYS | features, "k0: unknown key"),
        ("score", features | {"ads": [long]}, "ads.0: expected an id of 500 characters at most"),
        ("rank", features | {"outside": [{"id": long, "ecpm": 1}]}, "outside.0.id: expected an id of 500"),
        ("score", {"features": {"ad_id": long}}, "'ad_id' is over 500 characters"),
        ("score", {"features": {"user": long}}, "'user' is over 500 characters"),
        ("score", {"features": {"os": long * 200}}, "'os' is over 100,000 characters"),
        ("score", {"features": {"apps": [1] * 10_001}}, "'apps' has over 10,000 values"),
        ("score", {"features": MANY_KEYS}, "over 30,000 names"),
        ("score", {"features": {long: MANY_KEYS}}, "over 1,000,000 characters"),
        ("ads", {"ads": dict.fromkeys(map(str, range(10_001)), 1)}, "ads: more than 10,000"),
        ("ads", {"ads": dict.fromkeys(map(str, range(10_000)), 1)}, "ads.0: input should be an object"),
        ("ads", {"ads": {"ad001": MANY_KEYS}}, "ads.ad001.k0: unknown key"),
        ("ads", {"ads": {long: {"columns": {"goal": 1}}}}, "is not an ad's id"),
    ]:
        answer = client.request("PATCH" if route == "ads" else "POST", f"/v1/{route}", content=json.dumps(body))
        assert (answer.status_code, cause in answer.text, len(answer.text) < 300) == (422, True, True), answer.text[
            :300
        ]
    assert max(faults) <= 20
