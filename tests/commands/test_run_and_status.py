import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

from installcast.lake import Project
from tests.commands.network import command, configure, day, log_file, manifests, promotions, rebuilt, write_day

EXAMPLES = Path(__file__).parents[2] / "examples"


def states(project):
    code, output, _ = command("status", project.settings.file, "--json")
    assert code == 0
    return [entry["state"] for entry in json.loads(output)["days"]]


def test_a_second_run_builds_nothing_and_prints_only_json(project):
    before = manifests(project)
    arguments = [sys.executable, "-m", "installcast", "run", project.settings.file, "--json"]
    finished = subprocess.run(arguments, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    summary = json.loads(finished.stdout)
    assert summary.keys() >= {"served", "champions", "blocked", "skipped_features", "alerts", "models", "notes"}
    (model,) = summary["models"]
    assert (model["vertical"], model["day"], model["release"]["action"]) == ("global", "2024-03-03", "promoted")
    assert model["figures"]["ctr"]["auc"] == pytest.approx(0.72, abs=0.05)
    assert rebuilt(project, before) == set()
    assert promotions(project) == [model["version"]]


def test_status_names_the_champion_and_folds_like_days_into_one_line(project):
    (listed,) = json.loads(command("status", project.settings.file, "--json")[1])["champions"]
    assert (listed["vertical"], [listed["version"]]) == ("global", promotions(project))
    lines = [line.split() for line in command("status", project.settings.file)[1].splitlines()]
    assert ["2024-03-01", "to", "2024-03-03", "complete"] in lines


@pytest.mark.slow
def test_status_tells_complete_stale_blocked_and_missing_days_apart(project, tmp_path):
    write_day(tmp_path, 2, seed=1)
    write_day(tmp_path, 5, rows=0)
    before = manifests(project)
    assert states(project) == ["complete", "stale", "complete", "missing", "missing"]
    assert rebuilt(project, before) == set()

    code, output, _ = command("run", project.settings.file)
    assert code == 0
    assert "2024-03-05 is blocked: impressions: 2024-03-05.csv: it has a header but no rows" in output
    assert states(project) == ["complete", "complete", "complete", "missing", "blocked"]


def test_changed_settings_make_days_stale(project, tmp_path):
    assert states(configure(tmp_path, attribution={"conversion_window_days": 2})) == ["stale"] * 3


def test_a_day_whose_clicks_have_not_come_is_missing(make_project):
    columns = {"impression_id": "id", "time": "time"}
    logs = {name: {"path": f"{name}/{{day}}.csv", "columns": columns} for name in ("impressions", "clicks")}
    files = {f"{name}/{day(n)}.csv": f"id,time,ad\n{n},{day(n)} 12:00:00,a\n" for name in logs for n in (1, 2)}
    del files[f"clicks/{day(2)}.csv"]
    project = make_project({"logs": logs, "features": {"demand": ["ad"]}, "release": {"mlflow": False}}, files)
    assert states(project) == ["missing", "missing"]
    assert command("run", project.settings.file)[0] == 1
    assert states(project) == ["complete", "missing"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": {"supply": ["sight"]}}, "'site'"),
        ({"training": {"min_cuont": 2}}, "training.min_cuont: unknown setting"),
        ({"tables": {"ads": {"path": "nowhere.csv", "key": "ad"}}}, "nowhere.csv"),
    ],
)
def test_bad_settings_exit_with_2_and_one_line(tmp_path, changes, message):
    write_day(tmp_path, 1, rows=10)
    file = configure(tmp_path).settings.file
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | changes))
    code, output, errors = command("run", file, "--json")
    assert (code, output) == (2, "")
    (line,) = errors.splitlines()
    assert line.startswith("error: ") and message in line


def test_a_day_before_the_logs_begin_trains_nothing_and_leaves_the_champion(project):
    code, output, _ = command("run", project.settings.file, "--day", "2024-02-01")
    assert code == 0
    assert "no day of impressions has passed its checks up to 2024-02-01" in output
    assert len(promotions(project)) == 1


def test_a_file_that_vanishes_upstream_still_counts(project, tmp_path):
    before = manifests(project)
    log_file(tmp_path, 1).unlink()
    assert command("run", project.settings.file)[0] == 0
    assert rebuilt(project, before) == set()


def example(name, real_logs, folder):
    settings = yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text().replace("../../shared/data", str(real_logs)))
    (folder / "installcast.yaml").write_text(
        yaml.safe_dump(settings | {"crosses": {"methods": []}, "release": {"mlflow": False}})
    )
    return Project.open(folder / "installcast.yaml")


@pytest.mark.slow
def test_open_bandit_ends_with_not_enough_examples(real_logs, tmp_path):
    code, output, _ = command("run", example("open_bandit", real_logs, tmp_path).settings.file)
    assert code == 1
    assert "not enough examples for CTR of global: 10,000 rows with " in output


@pytest.mark.slow
def test_criteo_trains_as_one_undated_day(real_logs, tmp_path):
    project = example("criteo", real_logs, tmp_path)
    code, output, _ = command("run", project.settings.file, "--json")
    (model,) = json.loads(output)["models"]
    assert (code, model["day"], states(project)) == (0, "undated", ["complete"])
    assert model["figures"]["ctr"]["auc"] > 0.7
    assert json.loads(command("clean", project.settings.file, "--json")[1])["expired"]["files"] == 0


@pytest.mark.slow
def test_shuffled_outcomes_give_an_auc_near_a_half_despite_the_history_features(tmp_path):
    for number in (1, 2):
        write_day(tmp_path, number, rows=12_000)
        rows = pd.read_csv(log_file(tmp_path, number), dtype=str)
        outcomes = ["time", "clicked", "installed_at"]
        rows[outcomes] = rows[outcomes].sample(frac=1, random_state=number).to_numpy()
        rows.to_csv(log_file(tmp_path, number), index=False)
    code, output, _ = command("run", configure(tmp_path).settings.file, "--json")
    (model,) = json.loads(output)["models"]
    assert model["figures"]["ctr"]["auc"] == pytest.approx(0.5, abs=0.035)
    assert model["figures"]["cvr"]["auc"] == pytest.approx(0.5, abs=0.06)
    assert (code, model["release"]["action"]) == (1, "kept")
