import numpy as np
import pyarrow as pa
import pytest
from fastapi.testclient import TestClient

from installcast import Ranker
from installcast.schema.errors import InputError
from installcast.serving import measure_n1, n1_params
from installcast.serving.service import create_app
from tests.serving.random_terms import ADS, RandomTerms


@pytest.fixture
def terms(make_project):
    return RandomTerms(make_project, 0)


def predicted(terms, request, ads):
    rows = terms.rows(request, ads)
    return np.transpose([model.predict(rows) for model in terms.models.values()])


@pytest.mark.parametrize(("seed", "folded_crosses"), [(0, None), (1, None), (2, 0), (3, 0), (4, 5), (5, 5)])
def test_the_catalogue_is_ranked_as_predict_scores_it(make_project, seed, folded_crosses):
    terms = RandomTerms(make_project, seed, folded_crosses=folded_crosses)
    ranker = Ranker(terms.project)
    for eligible in (None, ADS[::2], ADS[::9], ADS[3::90]) * 2:
        request, ads = terms.request(), eligible or ADS
        scores = predicted(terms, request, [{"ad_id": ad} for ad in ads])
        best = np.argsort(-scores.prod(axis=1) * [float(terms.ads[ad]["goal"]) for ad in ads])[:100]
        winners = ranker.rank({"features": request, "ads": eligible, "k": 100}).ads
        assert [ad.id for ad in winners] == [ads[position] for position in best]
        np.testing.assert_allclose([(ad.pctr, ad.pcvr) for ad in winners], scores[best], rtol=1e-12)


@pytest.mark.parametrize("seed", [0, 2])
def test_inline_ads_are_scored_and_explained_as_predict_scores_them(make_project, seed):
    terms = RandomTerms(make_project, seed)
    ranker = Ranker(terms.project)
    for _ in range(5):
        request = {"features": terms.request(), "ads": [terms.inline_ad() for _ in range(8)]}
        scores = predicted(terms, request["features"], request["ads"])
        np.testing.assert_allclose([(ad.pctr, ad.pcvr) for ad in ranker.score(request).ads], scores, rtol=1e-12)
        margins = [
            [task.intercept + sum(term.weight for term in task.terms) for task in ad.tasks.values()]
            for ad in ranker.explain(request).ads
        ]
        np.testing.assert_allclose(margins, np.log(scores / (1 - scores)), atol=1e-12)


def test_factors_are_explained_by_request_field(terms):
    explained = Ranker(terms.project).explain({"features": terms.request(), "ads": ["ad001"]}).ads[0].tasks["ctr"]
    (factors,) = (term for term in terms.models["ctr"].terms if term.kind == "factors")
    parts = {term.fields for term in explained.terms if term.kind == "factors"}
    assert parts == {(name, *factors.ad) for name in factors.request}


def test_a_list_may_be_sent_in_any_form(terms):
    ranker, request = Ranker(terms.project), terms.request()

    def pctr(apps):
        return ranker.score({"features": request | {"apps": apps}, "ads": ["ad001"]}).ads[0].pctr

    forms = ["7; true;7", "[true, 7.0]", [7, True, None], ("true", "7"), {"7", "true"}, np.array(["7", "true"])]
    assert [pctr(form) for form in forms] == [pctr(["7", "true"])] * len(forms)
    assert pctr([]) == pctr(None) == pctr("") != pctr(["7"]) == pctr(7) != pctr(["7", "true"])
    for nested in ([["7"]], [{"id": "7"}], {"id": "7"}):
        with pytest.raises(InputError, match=r"'apps' must be text.*or a list of those"):
            pctr(nested)


def test_lists_are_taken_over_http(terms):
    client = TestClient(create_app(Ranker(terms.project), terms.project.settings.serving, None))
    body = {"features": terms.request() | {"apps": ["x", 7]}, "ads": [{"ad_id": "ad001", "genres": ["é", "y"]}]}
    (expected,) = predicted(terms, body["features"], body["ads"])[:, 0]
    rank, score, explain = (
        client.post(f"/v1/{route}", json=body).json()["ads"][0] for route in ("rank", "score", "explain")
    )
    assert [rank["pctr"], score["pctr"], explain["tasks"]["ctr"]["probability"]] == pytest.approx([expected] * 3)


def test_a_list_is_an_unknown_field_when_none_of_its_values_is_known(terms):
    ranker, request = Ranker(terms.project), terms.request()
    for apps, named in ((["new", "x"], False), (["new", "newer"], True)):
        assert ("apps" in ranker.rank({"features": request | {"apps": apps}}).unknown_fields) == named


def test_n1_is_measured_with_factors_and_lists(make_project):
    terms = RandomTerms(make_project, 0, folded_crosses=0)
    rows = pa.concat_tables(terms.rows(terms.request(), [{"ad_id": ad}]) for ad in ADS)
    measured = measure_n1(terms.models, rows, n1_params(terms.project.settings))
    assert (measured.ads, measured.requests, measured.exact) == (200, 200, False)
    assert measured.curve[0].kept < measured.curve[-1].kept == 1


def test_a_value_ranks_the_catalogue_as_it_scores_one_ad_however_it_is_spelt_and_however_often(terms):
    ranker, request = Ranker(terms.project), terms.request()
    spellings = ["7", " 7\t", 7, 7.0, np.int64(7), "007", "true", True, 1, "2,000", 2.0, "", " ", None, float("nan")]
    for name in ("os", "depth", "seen"):
        for value in spellings * 2:
            for features in (request | {name: value}, dict(reversed((request | {name: value}).items()))):
                ranking = ranker.rank({"features": features, "k": 1, "reserve_ecpm": 0})
                (winner,), scores = ranking.ads, ranker.score({"features": features, "ads": [ranking.ads[0].id]})
                assert (winner.pctr, winner.pcvr) == pytest.approx((scores.ads[0].pctr, scores.ads[0].pcvr))
                assert (name in ranking.unknown_fields) == (name in scores.unknown_fields)
        for value in (["7"], {"id": "7"}):
            with pytest.raises(InputError, match=f"'{name}' must be text"):
                ranker.rank({"features": request | {name: value}})
