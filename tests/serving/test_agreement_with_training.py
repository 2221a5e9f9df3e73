"""The ranker, `predict`, the export and the training examples give the same rows the same scores."""

import csv
import gzip
import json
from datetime import date, datetime

import numpy as np
import pyarrow.compute as pc
import pytest
import yaml

from examples import scorer
from installcast import Ranker
from installcast.datasets import load_examples
from installcast.lake import Project
from installcast.model import load_bundle
from installcast.registry import Release, ReleaseLog, VerticalState
from installcast.schema.hashing import stable_hash
from installcast.serving.export import export
from installcast.simulator import Scenario, write_logs
from installcast.tasks.discover import vet
from installcast.tasks.predict import score_file
from installcast.tasks.run import prepare, read_files
from installcast.tasks.train import ensure_candidate, needs_pool
from tests.serving.storing import set_state

pytestmark = pytest.mark.slow

LAST_DAY = date(2026, 3, 4)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    file = write_logs(Scenario(seed=1, days=3, impressions_per_day=4000), tmp_path_factory.mktemp("simulated"))
    settings = yaml.safe_load(file.read_text())
    features = settings["features"]
    features["context"] = [*(name for name in features["context"] if name != "battery"), "day_of_week"]
    features |= {"pair": ["battery"], "clustered": {"city": 5}, "noisy": ["noise_many"]}
    features["crosses"] = [["age", "category"], ["campaign", "city_cluster"], ["battery", "format"], ["os", "age"]]
    settings["synthesized"]["click_feedback"]["by"].append("battery")
    settings |= {"crosses": {"methods": []}, "training": {"l2": [10], "min_examples": 500, "min_positives": 30}}
    file.write_text(yaml.safe_dump(settings))
    project = Project.open(file)
    read_files(project)
    assert not prepare(project)
    if needs_pool(project, LAST_DAY):
        vet(project, LAST_DAY)
    # Released with no gates, which would take most of the time. News has too few clicks for a CVR model.
    for vertical in ("global", "mail", "news"):
        bundle = ensure_candidate(project, vertical, LAST_DAY).facts["bundle"]
        release = Release(vertical=vertical, version=vertical, day=LAST_DAY, bundle=bundle, evaluated=bundle)
        set_state(project, vertical, VerticalState(champion=release))
    return project


@pytest.fixture(scope="module")
def scored(project):
    """Rows of the log that were served on the last day, with the scores of `predict`."""
    file = project.settings.resolve(f"impressions/{LAST_DAY}.csv.gz")
    with gzip.open(file, "rt") as text:
        rows = list(csv.DictReader(text))
    scores = score_file(project, file)
    chosen = [number for number, row in enumerate(rows) if row["served_at"].startswith(str(LAST_DAY))][::8]
    return [rows[number] for number in chosen], np.column_stack([scores["pctr"], scores["pcvr"]])[chosen]


def test_the_ranker_agrees_with_predict(project, scored):
    rows, predicted = scored
    ranker = Ranker(project, day=LAST_DAY)
    whole = [ranker.score({"features": row}).ads[0] for row in rows]
    ranked = [ranker.rank({"features": row | {"ad_id": None}, "ads": [row["ad_id"]]}).ads[0] for row in rows]
    for ads in (whole, ranked):
        np.testing.assert_allclose([(ad.pctr, ad.pcvr) for ad in ads], predicted, rtol=1e-9)
    assert any("+" in ad.model_version for ad in whole), "some vertical borrows a global model"


def test_the_ranker_agrees_with_the_training_examples(project, scored):
    examples = load_examples(project.lake, project.lake.manifest("examples/default/ctr", LAST_DAY), "mail").rows
    model = load_bundle(project.lake, ReleaseLog(project.lake).champions()["mail"].bundle).models["ctr"]
    by_key = {stable_hash(row["impression_id"]): row for row in scored[0]}
    examples = examples.filter(pc.field("row_key").isin(list(by_key)))
    ranker = Ranker(project, day=LAST_DAY)
    served = [ranker.score({"features": by_key[key]}).ads[0].pctr for key in examples["row_key"].to_pylist()]
    assert len(served) > 50
    assert any(term.cross for term in model.terms)
    np.testing.assert_allclose(served, model.predict(examples), rtol=1e-9)


def test_the_export_agrees_with_the_ranker(project, scored, tmp_path):
    export(project, tmp_path)
    index, ranker = json.loads((tmp_path / "export.json").read_text()), Ranker(project)
    for row in scored[0][:200]:
        ad = ranker.score({"features": row}).ads[0]
        scores = scorer.score(tmp_path, index, row, datetime.fromisoformat(row["served_at"][:19] + "Z"))
        assert scores == pytest.approx({"pctr": ad.pctr, "pcvr": ad.pcvr}, rel=1e-9)
