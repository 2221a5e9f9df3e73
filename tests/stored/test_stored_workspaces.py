"""Workspaces that earlier releases wrote. If one of these tests fails, mend the code and not the archive."""

import json
import math
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

from installcast import Ranker
from installcast.crosses import pool_as_of, pool_crosses
from installcast.datasets import load_examples
from installcast.lake import Project
from installcast.lake.manifest import FORMAT_VERSION
from installcast.quality import overrides
from installcast.registry import ReleaseLog
from installcast.release import model_record
from installcast.release.gates_step import gates_step
from installcast.release.targets import target_change
from installcast.schema.split import Split
from tests.commands.network import champion, command, day
from tests.erasure.searching import forget
from tests.release.shop import gate_result
from tests.stored.make import write_crossed_day


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def project(request, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / f"format-{request.param}.tar.xz", tmp_path, filter="data")
    return Project.open(tmp_path / "installcast.yaml")


def test_the_champion_gives_the_scores_that_it_gave_when_stored(project, tmp_path):
    assert command("predict", project.settings.file, tmp_path / "rows.csv", "-o", tmp_path / "now.csv")[0] == 0
    expected = pd.read_csv(tmp_path / "scores.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "now.csv"), expected, rtol=1e-9)

    ranker = Ranker(project.settings.file, day=day(3))
    for row, scores in zip(
        pd.read_csv(tmp_path / "rows.csv", dtype=str).itertuples(), expected.itertuples(), strict=True
    ):
        features = {"user": row.user, "site": row.site, "time": row.time}
        (scored,) = ranker.score({"features": features, "ads": [row.ad]}).ads
        assert (scored.pctr, scored.pcvr) == pytest.approx((scores.pctr, scores.pcvr), rel=1e-5)


def test_its_records_are_read_and_it_can_be_rolled_back(project):
    assert [(entry.condition, entry.first) for entry in overrides(project)] == [("ad = '3'", day(2))]
    assert ("rating", "site") in pool_crosses(project, pool_as_of(project), "global", "ctr")
    assert [entry.version[:10] for entry in ReleaseLog(project.lake).history()] == ["2024-03-01", "2024-03-02"]
    assert command("rollback", project.settings.file, "--vertical", "global", "--reason", "a test")[0] == 0
    assert champion(project)[0].startswith("2024-03-01")


def test_a_new_day_is_trained_together_with_the_stored_events(project, tmp_path):
    write_crossed_day(tmp_path, 3)
    code, output, errors = command("run", project.settings.file, "--json")
    assert code == 0, errors
    assert json.loads(output)["blocked"] == []
    examples = project.lake.manifest("examples/default/ctr", day(3))
    assert (
        examples.facts["verticals"]["global"]["rows"]
        == 3 * 1200 - project.lake.manifest("admitted/impressions", day(2)).facts["excluded"]
    )


@pytest.mark.slow
@pytest.mark.parametrize(("change", "action"), [({}, "promoted"), ({"method": "two_step", "l2": [3000]}, "kept")])
def test_the_stored_champion_is_compared_on_its_own_gate_users(project, tmp_path, change, action):
    settings = yaml.safe_load(project.settings.file.read_text())
    settings["training"] |= change
    project.settings.file.write_text(yaml.safe_dump(settings))
    write_crossed_day(tmp_path, 3)
    (model,) = json.loads(command("run", project.settings.file, "--json")[1])["models"]
    record = model_record(project, model["version"])
    assert model["release"]["action"] == action, record.reason
    assert gate_result(record, "champion", "ctr").outcome == ("failed" if change else "passed")

    stored, metrics = project.lake.manifest("examples/default/ctr", day(3)), record.task_results["ctr"].metrics
    gate_users = load_examples(project.lake, stored, split=Split(by="user")).gate
    assert metrics["champion"].rows == metrics["candidate_on_champion_split"].rows == len(gate_users)
    users = model["figures"]["ctr"]["users"]
    assert users["known"]["share"] + users["new"]["share"] == pytest.approx(1)
    assert users["known"]["share"] == pytest.approx(1 - math.exp(-2700 / 1500), abs=0.06)


def test_the_target_of_a_stored_champion_is_recovered(project, tmp_path):
    origins = ReleaseLog(project.lake).champions()["global"].origins
    assert [target_change(project, task, origin) for task, origin in origins.items()] == [None, None]
    file = project.settings.file
    changed = file.read_text().replace("installed_at", "bought_at")
    file.write_text(changed.replace("conversion_window_days: 1", "conversion_window_days: 3"))
    assert [target_change(Project.open(file), task, origin) for task, origin in origins.items()] == [
        None,
        "window in days: 1, now 3; label column: installed_at, now bought_at",
    ]


def test_the_gates_of_a_stored_champion_are_fresh(project):
    assert project.lake.fresh(gates_step(project, project.lake.manifest("candidate/default/global", day(2))))


def test_forgetting_a_user_leaves_the_others_their_scores(project, tmp_path):
    rows, expected = pd.read_csv(tmp_path / "rows.csv", dtype=str), pd.read_csv(tmp_path / "scores.csv")
    assert forget(project, rows["user"][0])["found"] == 1
    assert command("predict", project.settings.file, tmp_path / "rows.csv", "-o", tmp_path / "now.csv")[0] == 0
    others = rows["user"] != rows["user"][0]
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "now.csv")[others], expected[others], rtol=1e-9)
    assert command("run", project.settings.file)[0] == 0
