"""What the ranker did comes back to training: its score log, the ads that it was given, and the slot."""

import json

import numpy as np
import pandas as pd
import pytest

from installcast import InstallcastError, Ranker
from installcast.datasets import load_examples
from installcast.tasks.predict import score_file
from installcast.tasks.run import dry_run, run
from tests.commands.network import SETTINGS, command, configure, copy_of, day, log_file, true_ctr, write_day

pytestmark = pytest.mark.slow

LOG = SETTINGS["logs"]["impressions"]
CHANGES = {
    "logs": {"impressions": LOG | {"columns": LOG["columns"] | {"request_id": "request"}}},
    "features": {"training_only": {"slot": 1}},
    "synthesized": {"click_feedback": {"by": []}},
    "training": {"l2": None},
    "serving": {"score_log": True},
}


def write_slots(folder, number, **columns):
    """Good ads get the first slot, and the second loses half of its clicks."""
    write_day(folder, number, rows=4000)
    log, random = pd.read_csv(log_file(folder, number)), np.random.default_rng(number)
    slot = np.where(random.random(len(log)) < 0.2 + 0.6 * (log["ad"] % 2), 1, 2)
    seen = (slot == 1) | (random.random(len(log)) < 0.5)
    log = log.assign(slot=slot, clicked=log["clicked"] * seen, installed_at=log["installed_at"].where(seen))
    log = log.assign(request="r" + log["id"], **columns)
    log.to_csv(log_file(folder, number), index=False)
    return log


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loop")
    for number in (1, 2, 3):
        write_slots(folder, number)
    project = configure(folder, **CHANGES)
    assert run(project)["served"]
    return project


@pytest.fixture
def project(trained, tmp_path):
    return copy_of(trained, tmp_path)


def test_scores_are_those_of_the_first_slot_whatever_a_row_says(project, tmp_path):
    ads = np.arange(24)
    rows = pd.DataFrame({"time": f"{day(4)} 10:00:00", "user": "new", "ad": ads, "site": "news"})
    rows.to_csv(plain := tmp_path / "plain.csv", index=False)
    rows.assign(slot=2).to_csv(placed := tmp_path / "placed.csv", index=False)
    pctr = score_file(project, plain)["pctr"]
    for good in (0, 1):
        assert pctr[ads % 2 == good].mean() == pytest.approx(true_ctr(ads[ads % 2 == good]).mean(), rel=0.12)
    np.testing.assert_array_equal(score_file(project, placed)["pctr"], pctr)
    answer = Ranker(project).score({"features": {"user": "new", "site": "news", "slot": 2}, "ads": ads.tolist()})
    np.testing.assert_allclose([ad.pctr for ad in answer.ads], pctr, rtol=1e-6)
    assert "slot" not in answer.unknown_fields
    assert command("export", project.settings.file, "--output", tmp_path / "export")[0] == 0
    models = json.loads((tmp_path / "export" / "export.json").read_text())["models"]
    assert "slot" not in {field["name"] for model in models for field in model["fields"]}


def test_a_slot_that_no_row_has_is_refused(project, tmp_path):
    with pytest.raises(InstallcastError, match=r"training_only\.slot: no training row has the value '0'"):
        run(configure(tmp_path, **CHANGES | {"features": {"training_only": {"slot": 0}}}))


@pytest.mark.parametrize("sent_wrong_ads", [False, True])
def test_served_scores_join_their_impressions_and_are_compared_with_offline_ones(project, tmp_path, sent_wrong_ads):
    log, ranker, served = write_slots(tmp_path, 4)[:300], Ranker(project, day=day(4)), {}
    for row in log.itertuples():
        features = {"user": row.user, "site": row.site} | ({"category": 1 - row.ad % 2} if sent_wrong_ads else {})
        answer = ranker.score({"features": features, "ads": [row.ad, row.ad + 1], "request_id": row.request})
        served[row.request] = answer.ads[0].pctr
    ranker.close()
    alerts = run(project)["alerts"]
    assert ["served_scores" in each for each in alerts] == [True, True][: 2 * sent_wrong_ads]
    rows = load_examples(project.lake, project.lake.manifest("examples/default/ctr", day(4))).rows
    joined = rows[project.settings.role_column("production_pctr")].drop_null().cast("string").cast("double")
    np.testing.assert_allclose(np.sort(joined), sorted(served.values()))
    assert dry_run(project) == {"steps": []}


def test_a_change_of_ads_leaves_nothing_stale_and_an_added_ad_is_learnt_with_its_columns(project, tmp_path):
    ranker = Ranker(project, day=day(4))
    ranker.update_ads({"900": {"columns": {"category": 1, "advertiser": "fresh"}}, "3": {"paused": True}})
    assert dry_run(project) == {"steps": []}
    write_slots(tmp_path, 4, ad=lambda log: log["ad"].replace(1, 900))
    assert not run(project)["blocked"]
    rows = load_examples(project.lake, project.lake.manifest("examples/default/ctr", day(4))).rows.to_pandas()
    assert set(rows["c_advertiser"][rows["c_ad"] == "900"]) == {"fresh"}
