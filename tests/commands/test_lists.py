"""List fields, from each form of file to the scores."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest
import yaml

from examples import scorer
from installcast import Ranker
from installcast.datasets import model_inputs
from installcast.ingest.proposal import propose_settings
from installcast.lake import Project
from installcast.metrics import auc, sigmoid
from installcast.schema.errors import InputError
from installcast.serving.export import export
from installcast.tasks.predict import predict, score_file
from installcast.tasks.run import run
from tests.ingest.ingesting import parquet
from tests.quality.reviewing import as_csv, review

GENRES = ["action", "drama", "kids, teens", "7", 'é"\\', "news"]


def draw_rows(count=4000):
    """The first genre is liked, and the second is liked on iOS and disliked on Android."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(count):
        genres = [genre for genre in GENRES if rng.random() < 0.35]
        system = str(rng.choice(["ios", "android"]))
        margin = -1 + 2 * ("action" in genres) + ("drama" in genres) * (2.5 if system == "ios" else -2.5)
        clicked = int(rng.random() < 1 / (1 + np.exp(-margin)))
        rows.append({"os": system, "ad": f"ad{rng.integers(5)}", "genres": genres, "clicked": clicked})
    return rows


ROWS = draw_rows()
FILES = {
    "log.jsonl": "".join(json.dumps(row | {"genres": row["genres"][::-1] * 2}) + "\n" for row in ROWS),
    "log.parquet": parquet(**{name: [row[name] for row in ROWS] for name in ROWS[0]}),
    "log.csv": as_csv([row | {"genres": " | ".join(row["genres"]).replace("7", "7.0")} for row in ROWS]),
}


def settings(name, training=None, **features):
    return {
        "workspace": f"workspace of {name}",
        "logs": {"impressions": {"path": name, "columns": {"clicked": "clicked"}}},
        "features": {"user": ["os"], "demand": ["ad", "genres"], "crosses": [["genres", "os"]]} | features,
        "training": training or {},
        "crosses": {"methods": ["residual"]},
    }


@pytest.mark.parametrize("training", [{}, {"method": "two_step"}], ids=["default", "two_step"])
@pytest.mark.slow
def test_every_form_of_a_list_gives_the_same_scores_everywhere(make_project, tmp_path, training):
    scores = []
    for name in ("log.parquet", "log.csv"):
        project = make_project(settings(name, training, lists={"genres": "|"} if "csv" in name else {}), FILES)
        assert run(project)["served"]
        scores.append(score_file(project, tmp_path / name)["pctr"])
    scores += [score_file(project, tmp_path / name)["pctr"] for name in ("log.parquet", "log.jsonl")]
    for each in scores[1:]:
        np.testing.assert_array_equal(each, scores[0])
    assert auc(np.array([row["clicked"] for row in ROWS]), scores[0]) > 0.8

    ranker, index = Ranker(project), export(project, tmp_path / "export", 2)
    for row, expected in zip(ROWS[:20], scores[0], strict=False):
        text = row | {"genres": "|".join(row["genres"])}
        ads = [{"ad": row["ad"], "genres": each["genres"], "bid": 1} for each in (row, text)]
        request = {"features": {"os": row["os"]}, "ads": ads}
        found = [ad.pctr for answer in (ranker.score(request), ranker.rank(request | {"k": 2})) for ad in answer.ads]
        explained = ranker.explain(request).ads[0].tasks["ctr"]
        found.append(sigmoid(np.array(explained.intercept + sum(term.weight for term in explained.terms))))
        found.append(scorer.score(tmp_path / "export", index, text, datetime.now(UTC))["pctr"])
        assert found == pytest.approx([expected] * 6, abs=1e-6)


@pytest.mark.slow
def test_a_list_alone_is_a_model_and_predict_tells_of_long_lists_and_unknown_values(make_project, tmp_path):
    only = settings("log.jsonl", {"method": "two_step"}, user=[], demand=["genres"], crosses=[], max_list_values=4)
    new = [{"genres": ["Action", "x", "drama"]}, {"genres": []}, {"genres": GENRES}]
    project = make_project(only, FILES | {"new.jsonl": "\n".join(map(json.dumps, new))})
    assert run(project)["served"]
    done = predict(project, tmp_path / "new.jsonl", tmp_path / "scores.csv")
    (unknown,) = done.unknown["ctr"]
    assert (unknown.rows, unknown.values, unknown.near_misses) == (1, 2, {"Action": "action"})
    assert done.long_lists == {("genres", 4): 1}


def test_a_tables_list_is_a_list_field(make_project):
    ads = parquet(ad=["ad0", "ad1"], tags=[[1, 2], None])
    given = settings("log.csv", demand=["tags"], crosses=[]) | {"tables": {"ads": {"path": "ads", "key": "ad"}}}
    review(project := make_project(given, FILES | {"ads": ads}))
    assert [field.name for field in model_inputs(project).fields if field.is_list] == ["tags"]


@pytest.mark.parametrize("name", ["log.jsonl", "log.csv"])
@pytest.mark.parametrize(
    ("features", "sections", "cause"),
    [
        ({"numeric": ["genres"]}, {}, "features.numeric"),
        ({"clustered": {"genres": 2}}, {}, "features.clustered: 'genres' is a list"),
        ({"lists": {"os": "|"}}, {}, "features.crosses: 'genres' and 'os' are both lists"),
        ({}, {"tables": {"ads": {"path": "ads", "key": "ad", "joins": "genres"}}}, "tables.ads: 'genres' is a list"),
    ],
)
def test_a_use_that_needs_one_value_is_refused(make_project, name, features, sections, cause):
    lists = features.get("lists", {}) | ({"genres": "|"} if "csv" in name else {})
    with pytest.raises(InputError, match=cause) as raised:
        project = make_project(settings(name, **features | {"lists": lists}) | sections, FILES | {"ads": "ad\n1\n"})
        review(project)
        model_inputs(project)
    assert "'genres' is a list" in str(raised.value) or "both lists" in cause


@pytest.mark.parametrize(("name", "lists"), [("log.parquet", None), ("log.jsonl", None), ("log.csv", {"genres": "|"})])
def test_init_proposes_lists(make_project, tmp_path, name, lists):
    make_project(settings(name), FILES)
    (tmp_path / "proposed.yaml").write_text(text := propose_settings([tmp_path / name]))
    assert "genres" in Project.open(tmp_path / "proposed.yaml").settings.features.sides
    assert yaml.safe_load(text)["features"].get("lists") == lists


def test_init_takes_an_id_with_a_bar_for_one_value(tmp_path):
    (tmp_path / "log.csv").write_text(as_csv([row | {"genres": f"auth0|{row['ad']}"} for row in ROWS]))
    assert "lists" not in yaml.safe_load(propose_settings([tmp_path / "log.csv"]))["features"]
