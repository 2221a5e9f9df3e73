"""However a workspace is spoiled, `status`, the overview and the exit codes tell the same story."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from installcast.lake import Project
from installcast.registry import ReleaseLog
from installcast.tasks.call import answer
from tests.commands.network import command
from tests.reports.reading import read

pytestmark = pytest.mark.slow

TODAY = datetime.now(UTC).date()
COLUMNS = {"impression_id": "id", "time": "time"}
SETTINGS = {
    "logs": {name: {"path": f"{name}/{{day}}.csv", "columns": COLUMNS} for name in ("impressions", "clicks")},
    "tables": {"placements": {"path": "placements.csv", "key": "placement"}},
    "features": {"demand": ["ad"], "supply": ["section"]},
    "training": {"l2": [3], "min_examples": 300},
    "crosses": {"methods": []},
    "release": {"mlflow": False},
}


def write_day(folder, day, impressions=1.0, clicks=1.0):
    """The shares are of the rows that reach each log's file. With none, there is no file."""
    random = np.random.default_rng((TODAY - day).days)
    ads, times = random.integers(6, size=2400), [f"{day} {row % 24:02d}:00:00" for row in range(2400)]
    rows = pd.DataFrame({"id": [f"{day}-{row}" for row in range(2400)], "time": times})
    logs = {
        "impressions": rows.assign(ad=ads, placement=ads % 2),
        "clicks": rows[random.random(2400) < 0.05 + 0.1 * ads],
    }
    for (name, log), share in zip(logs.items(), (impressions, clicks), strict=True):
        (folder / name).mkdir(exist_ok=True)
        if share:
            log.head(int(share * len(log))).to_csv(folder / name / f"{day}.csv", index=False)


def damage_the_champion(folder):
    project = Project.open(folder / "installcast.yaml")
    (project.folder / ReleaseLog(project.lake).champions()["global"].bundle / "ctr.npz").write_text("damaged")


def roll_back(folder):
    assert command("rollback", folder / "installcast.yaml", "--reason", "a test")[0] == 0


# Each with the level and a part of the finding that it must cause.
TODAYS_FILES = {
    "nothing": ({"impressions": 0, "clicks": 0}, "ok", ""),
    "no impressions": ({"impressions": 0}, "warning", "clicks but no impressions"),
    "no clicks": ({"clicks": 0}, "error", "The clicks of this day have not arrived (clicks: 0 clicks"),
    "half": ({"impressions": 0.5}, "error", "Part of the day's impressions is missing"),
}
FAULTS = {
    "late": (lambda _: None, "warning", "No new logs have been read"),
    "held": (roll_back, "warning", "Promotion is held after a rollback"),
    "damaged": (damage_the_champion, "error", "A champion is damaged"),
    "empty table": (lambda at: (at / "placements.csv").write_text("placement,section\n"), "error", "placements"),
}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    (folder / "placements.csv").write_text("placement,section\n0,news\n1,mail\n")
    (folder / "installcast.yaml").write_text(yaml.safe_dump(SETTINGS))
    for days_ago in ((4, 3, 2), (1,)):
        for back in days_ago:
            write_day(folder, TODAY - timedelta(days=back))
        assert command("run", folder / "installcast.yaml", "--fail-on-alert")[0] == 0
    return folder


def check(sound, folder, files, faults):
    shutil.rmtree(folder)
    config = shutil.copytree(sound, folder) / "installcast.yaml"
    write_day(folder, TODAY, **TODAYS_FILES[files][0])
    if faults:
        command("run", config)
    for fault in (each for each in FAULTS if each in faults):
        FAULTS[fault][0](folder)
    with mock.patch("installcast.status.days.datetime") as clock:
        clock.now.return_value = datetime.now(UTC) + timedelta(days=90 * ("late" in faults))
        ran = command("run", config, "--fail-on-alert")[0]
        code, output, _ = command("status", config, "--fail-on-alert", "--json")
        page = read(Project.open(config), "")
    status, expected = json.loads(output), [TODAYS_FILES[files], *(FAULTS[fault] for fault in faults)]
    worst = max((level for _, level, _ in expected), key=["ok", "warning", "error"].index)
    assert (status["state"], bool(code), bool(ran)) == (worst, worst == "error", worst == "error"), status["findings"]
    assert page.all("section")[0]["class"] == f"verdict {worst.replace('ok', 'passed')}"
    assert all(each["title"] in page.text for each in status["findings"])
    said = " ".join(f"{each['title']} {each['subject']} {each['detail']}" for each in status["findings"])
    assert all(text in said for _, _, text in expected), said


@pytest.mark.parametrize("files", TODAYS_FILES)
def test_a_days_files(sound, tmp_path, files):
    check(sound, tmp_path, files, [])
    if files == "half":
        assert "Observed 1,200 Usual" in read(Project.open(tmp_path / "installcast.yaml"), "quality").text


def test_any_mixture_of_faults(sound, tmp_path):
    @settings(max_examples=8, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
    @given(st.sampled_from(list(TODAYS_FILES)), st.sets(st.sampled_from(list(FAULTS)), min_size=1))
    def agree(files, faults):
        check(sound, tmp_path, files, faults)

    agree()


def test_a_task_that_failed_is_an_error_until_it_succeeds(sound, tmp_path):
    config = shutil.copytree(sound, tmp_path / "copy") / "installcast.yaml"
    table = config.with_name("placements.csv")
    table.write_text(table.read_text().replace("placement,", "slot,"))
    assert "'placement'" in answer(config, "take_in", {"source": "placements"})["error"]
    assert "result" in answer(config, "take_in", {"source": "clicks"})
    assert "A run failed take_in placements" in read(Project.open(config), "").text
    table.write_text(table.read_text().replace("slot,", "placement,"))
    assert "result" in answer(config, "take_in", {"source": "placements"})
    assert "All is well" in read(Project.open(config), "").text
