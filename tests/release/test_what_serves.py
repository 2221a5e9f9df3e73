"""What `run` and `status` say of the models that serve agrees with what `predict` does."""

import json

import pandas as pd
import pytest

from installcast.model import load_bundle
from installcast.registry import ReleaseLog
from installcast.release.promotion import promote_candidate
from installcast.status.serving import serving_problems
from installcast.tasks.gate import run_gates
from installcast.tasks.release import release
from installcast.tasks.retire import retire
from installcast.tasks.train import ensure_candidate, shortfalls
from tests.commands.network import command
from tests.release.bad_candidates import shuffled_labels, spoiled
from tests.release.shop import DAYS, configure, retrain, state

GAMES_TOO_SMALL = {"min_examples": 13_000}  # it has about 12,000 rows, and `news` three times as many


def predict(project, folder):
    pd.read_csv(folder / "logs" / f"{DAYS[3]}.csv")[:50].to_csv(folder / "rows.csv", index=False)
    return command("predict", project.settings.file, folder / "rows.csv", "-o", folder / "scores.csv")


@pytest.mark.slow
def test_a_vertical_that_shrinks_is_left_to_the_global_model_until_it_grows(project, folder):
    project = configure(folder, release={"promotion": "challenger", "challenger_share": 0.2})
    for number, vertical in ((2, "global"), (2, "games"), (3, "games")):
        retrain(project, number, vertical)
    before = state(project, "games")
    assert before.challengers["challenger"].share == 0.2

    shrunk = configure(folder, training=GAMES_TOO_SMALL, release={"promotion": "challenger", "challenger_share": 0.2})
    retire(shrunk, DAYS[1])
    assert state(project, "games") == before
    assert shortfalls(shrunk, DAYS[3])[0].endswith(f"its model of {DAYS[2]} still serves it")
    summary = json.loads(command("run", shrunk.settings.file, "--json")[1])
    after = state(project, "games")
    assert (after.champion, after.challengers, after.previous) == (None, {}, (before.champion,))
    assert summary["served"] and summary["notes"][0].endswith("the global model serves it")
    assert retrain(configure(folder), 3, "games")[1]["action"] == "promoted"


def test_without_a_global_model_a_shrunken_vertical_keeps_its_champion_but_its_challenger_can_be_stopped(
    project, folder
):
    project = configure(folder, release={"promotion": "challenger", "challenger_share": 0.2})
    champion, _ = retrain(project, 2, "games")
    retrain(project, 3, "games")
    retire(configure(folder, training=GAMES_TOO_SMALL, release={"promotion": "challenger"}))
    games = state(project, "games")
    assert (games.champion.version, games.challengers["challenger"].share) == (champion.version, 0)


def test_a_held_champion_is_not_retired(project, folder):
    retrain(project, 2)
    held, _ = retrain(project, 2, "games")
    release(project, "rollback", "games", held.version, actor="kim", reason="a test")
    retire(configure(folder, training=GAMES_TOO_SMALL))
    assert state(project, "games").champion.version == held.version


def test_one_task_that_shrinks_is_left_to_the_global_model(project, folder):
    retrain(project, 2)
    retrain(project, 2, "games")
    project = configure(folder, training={"min_examples": 5000})
    record, decision = retrain(project, 3, "games")
    assert list(load_bundle(project.lake, record.release.bundle).models) == ["ctr"]
    serving = ReleaseLog(project.lake).serving("games")
    assert {task: each.vertical for task, each in serving.items()} == {"ctr": "games", "cvr": "global"}
    assert retrain(project, 3, "games") == (record, decision)


def test_a_vertical_without_a_task_that_another_has_is_a_problem(project, folder):
    without_cvr = spoiled(project, ensure_candidate(project, "global", DAYS[3]), shuffled_labels, ["cvr"])
    promote_candidate(project, run_gates(project, without_cvr))
    assert (serving_problems(project), predict(project, folder)[0]) == ([], 0)
    retrain(project, 3, "news")
    (problem,) = serving_problems(project)
    assert problem.startswith("no CVR model serves games")
    assert predict(project, folder)[0] == 1


def test_run_and_status_name_a_damaged_champion(project, folder):
    project = configure(folder, training={"min_examples": 40_000})
    champion, _ = retrain(project, 3)
    (project.folder / champion.release.bundle / "ctr.npz").write_bytes(b"")
    assert predict(project, folder)[0] != 0
    code, output, _ = command("run", project.settings.file)
    assert code == 1 and "Every vertical" not in output
    assert f"champion {champion.version} cannot be read" in command("status", project.settings.file)[1]
