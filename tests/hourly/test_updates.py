"""From a morning's files to the ranker, and back out of it."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
from typer.testing import CliRunner

from examples import scorer
from installcast import Ranker
from installcast.cli import app
from installcast.lake import ADMITTED, EVENTS
from installcast.registry import ReleaseLog
from installcast.reports.pages import render_page
from installcast.schema.errors import InputError, NotReadyError
from installcast.serving.export import export
from installcast.tasks import clean
from installcast.tasks.predict import score_file
from installcast.tasks.release import release
from installcast.tasks.run import run
from installcast.tasks.status import status
from installcast.tasks.update import update
from tests.hourly import launch
from tests.hourly.launch import NEW_AD, NOON, TODAY

pytestmark = pytest.mark.slow

LOGS = launch.events()
REQUESTS = [{"section": section, "site": 1, "ad": ad} for section in ("games", "other") for ad in (0, NEW_AD)]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """The project at noon, before and after its update."""
    before, after = tmp_path_factory.mktemp("before"), tmp_path_factory.mktemp("after")
    launch.write_ads(before, NEW_AD)
    for day in launch.DAYS[:-1]:
        launch.deliver(before, LOGS, day)
    assert run(launch.configure(before))["served"]
    launch.write_ads(before, NEW_AD + 1)
    launch.deliver(before, LOGS, TODAY, range(12))
    update(launch.configure(shutil.copytree(before, after, dirs_exist_ok=True)), NOON)
    return before, after


@pytest.fixture
def morning(folders, tmp_path):
    return launch.configure(shutil.copytree(folders[0], tmp_path / "morning"))


@pytest.fixture
def updated(folders, tmp_path):
    return launch.configure(shutil.copytree(folders[1], tmp_path / "updated"))


def scores(ranker):
    return [ranker.score({"features": request}).ads[0] for request in REQUESTS]


def command(project, name, *arguments):
    return CliRunner().invoke(app, [name, str(project.settings.file), *arguments], catch_exceptions=False)


def test_a_campaign_launched_at_nine_is_priced_from_its_own_results_by_noon(morning, updated):
    before, after = scores(Ranker(morning)), scores(Ranker(updated))
    assert before[1].pctr < 0.25
    assert [ad.pctr for ad in after[1::2]] == pytest.approx([launch.NEW_CTR] * 2, abs=0.08)
    assert after[0].pctr == pytest.approx(before[0].pctr, rel=0.1)
    assert after[1].pcvr == pytest.approx(before[1].pcvr, abs=0.1)  # though only 15% of its clicks have installed yet
    ranking = Ranker(updated).rank({"features": {"section": "games", "site": 1}})
    assert (ranking.ads[0].id, ranking.ads[0].pctr) == (str(NEW_AD), pytest.approx(after[1].pctr))
    assert Ranker(updated).score({"features": REQUESTS[1] | {"campaign": "unseen"}}).unknown_fields == ["campaign"]


def test_predict_and_export_agree_with_the_ranker(updated, tmp_path):
    pd.DataFrame(REQUESTS).assign(at=f"{TODAY} 12:30:00", who=1).to_csv(tmp_path / "rows.csv", index=False)
    predicted, ranked = score_file(updated, tmp_path / "rows.csv"), scores(Ranker(updated))
    assert predicted["pctr"] == pytest.approx([ad.pctr for ad in ranked])
    assert predicted["pcvr"] == pytest.approx([ad.pcvr for ad in ranked])
    index = export(updated, tmp_path / "export")
    exported = scorer.score(
        tmp_path / "export", index, {"section": "games", "site": "1", "ad": str(NEW_AD)}, datetime.now(UTC)
    )
    assert exported["pctr"] == pytest.approx(ranked[1].pctr)


def test_later_hours_reach_a_running_ranker_and_leave_the_release_log_alone(updated):
    ranker, entries = Ranker(updated), ReleaseLog(updated.lake).history()
    noon = scores(ranker)
    launch.deliver(updated.settings.file.parent, LOGS, TODAY, range(12, 15))
    assert update(updated, NOON)["alerts"] == []
    ranker.refresh()
    assert scores(ranker) == noon  # what came after the hour was not read
    assert f"@{TODAY}T15" in command(updated, "update", "--hour", f"{TODAY}T15").output
    assert ranker.refresh()
    assert all(ad.model_version.endswith(f"@{TODAY}T15") for ad in scores(ranker))
    assert ReleaseLog(updated.lake).history() == entries
    assert f"updated {TODAY}T15" in render_page(updated).html
    for name in ("status", "models"):
        assert {each["hour"] for each in json.loads(command(updated, name, "--json").stdout)["updates"]} == {
            f"{TODAY}T15"
        }


def test_a_rollback_takes_the_update_out_until_resumed(morning, updated):
    champion, ranker = ReleaseLog(updated.lake).champions()["global"], Ranker(updated)
    assert "no longer serves" in command(updated, "rollback", "--reason", "bids look odd").output
    assert "a rollback holds" in update(updated, f"{TODAY}T11")["notes"][0]
    ranker.refresh()
    assert scores(ranker)[2] == scores(Ranker(morning))[2]
    assert ReleaseLog(updated.lake).champions()["global"] == champion
    release(updated, "resume", "global", actor="ann", reason="they were sound")
    assert "global" not in [each["vertical"] for each in update(updated, NOON)["updates"]]  # the withdrawn one
    assert "global" in [each["vertical"] for each in update(updated, f"{TODAY}T13")["updates"]]


def test_the_daily_run_takes_the_whole_day_later_and_its_champions_end_the_updates(updated, monkeypatch):
    assert updated.lake.days(EVENTS.path("impressions")) == launch.DAYS[:-1]
    corrections = list(updated.folder.glob("data/update/**/*.npz"))
    monkeypatch.setattr(clean, "retention_days", lambda _: 0)
    launch.deliver(updated.settings.file.parent, LOGS, TODAY, range(12, 24))
    for model in run(updated)["models"]:  # the new campaign moves the day enough for an alert to hold them
        release(updated, "promote", model["vertical"], model["version"], actor="ann", reason="the shift is real")
    admitted = ADMITTED.result(updated.lake.manifest(ADMITTED.path("impressions"), TODAY))
    assert admitted.rows == (LOGS["impressions"]["at"].dt.date == TODAY).sum()
    assert status(updated)["updates"] == []
    earlier = ReleaseLog(updated.lake).state("global").previous[0].version
    release(updated, "rollback", "global", earlier, actor="ann", reason="yesterday's was better")
    assert "@" not in scores(Ranker(updated))[2].model_version
    clean.clean(updated)
    assert corrections
    assert not any(file.exists() for file in corrections)


def test_clean_keeps_an_update_that_serves_and_a_damaged_one_leaves_the_champion(updated, monkeypatch):
    monkeypatch.setattr(clean, "retention_days", lambda _: -1)
    clean.clean(updated)
    assert "@" in scores(Ranker(updated))[0].model_version
    next(updated.folder.glob("data/update/**/ctr.npz")).write_bytes(b"")
    ranker = Ranker(updated)
    assert "@" not in scores(ranker)[0].model_version
    assert "cannot serve an hourly update" in ranker.problems[0]


def test_half_delivered_impressions_and_installs_that_are_behind_are_not_learnt(morning):
    shown, installs = LOGS["impressions"], LOGS["conversions"]
    late = {
        "impressions": shown[(shown["at"].dt.hour < 8) | (shown["id"] % 3 == 0)],
        "conversions": installs[installs["at"].dt.hour < 6],
    }
    launch.deliver(morning.settings.file.parent, late, TODAY, range(12))
    done = command(morning, "update", "--hour", NOON, "--json", "--fail-on-alert")
    ctr, cvr = json.loads(done.stdout)["results"]
    assert done.exit_code == 1
    assert ctr["left_out"] == [
        f"4 hours from {TODAY}T08 to {TODAY}T11: over a quarter of the clicks have no impression"
    ]
    assert cvr["left_out"] == [f"6 hours from {TODAY}T06 to {TODAY}T11: the conversions have not arrived"]
    assert cvr["alert"] is None


def test_an_hour_with_nothing_to_learn_and_a_wrong_field_are_refused(morning):
    with pytest.raises(NotReadyError, match="have learnt from all"):
        update(morning, f"{launch.DAYS[1]}T12")
    with pytest.raises(NotReadyError, match="no rows arrived"):
        update(morning, f"{TODAY + timedelta(days=300)}T12")
    with pytest.raises(InputError, match=r"hourly\.fields: .*'campaign'"):
        update(launch.configure(morning.settings.file.parent, hourly={"fields": ["campain"]}), NOON)
