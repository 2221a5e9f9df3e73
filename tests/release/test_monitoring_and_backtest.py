import numpy as np
import pandas as pd
import pytest

from installcast.registry import ReleaseLog
from installcast.release import model_records, monitoring_results
from installcast.schema.errors import InputError
from installcast.tasks.backtest import backtest
from installcast.tasks.monitor import monitor
from installcast.tasks.predict import score_file
from installcast.tasks.run import prepare, read_files
from tests.release.shop import DAYS, ROWS_A_DAY, retrain, stored_files, write_day


def served_log_loss(project, folder, day):
    file = folder / "logs" / f"{day}.csv"
    scores = score_file(project, file)["pctr"]
    return -np.mean(np.log(np.where(pd.read_csv(file)["hit"], scores, 1 - scores)))


def test_the_champion_is_scored_on_the_next_day_as_it_serves(project, folder):
    assert monitor(project) == {"alerts": []}
    champion, _ = retrain(project, 2)
    assert monitor(project) == {"alerts": []}
    ctr, cvr = monitoring_results(project)
    assert (ctr.day, ctr.version, ctr.metrics.rows, cvr.task) == (DAYS[3], champion.version, ROWS_A_DAY, "cvr")
    assert ctr.metrics.log_loss == pytest.approx(served_log_loss(project, folder, DAYS[3]))

    retrain(project, 3)
    files = stored_files(project)
    assert (monitor(project), stored_files(project)) == ({"alerts": []}, files)


def test_a_fall_in_clicks_raises_an_alert(project, folder):
    champion, _ = retrain(project, 2)
    write_day(folder, DAYS[3], shift=-0.5)
    read_files(project)
    prepare(project)
    (alert,) = monitor(project)["alerts"]
    assert alert.startswith(f"global: champion {champion.version} on {DAYS[3]}: CTR bias: it expects 1.")


def test_a_damaged_champion_raises_an_alert(project):
    champion, _ = retrain(project, 2)
    (project.folder / champion.release.bundle / "ctr.npz").write_bytes(b"")
    (alert,) = monitor(project)["alerts"]
    assert "cannot be read" in alert


def test_a_backtest_gives_what_daily_runs_would_have_and_releases_nothing(project, folder):
    results = backtest(project, DAYS[1], DAYS[3], "global")
    assert [(result["day"], result["task"]) for result in results] == [
        (str(day), task) for day in DAYS[2:] for task in ("ctr", "cvr")
    ]
    assert (ReleaseLog(project.lake).history(), model_records(project)) == ([], [])
    retrain(project, 1)
    assert results[0]["log_loss"] == pytest.approx(served_log_loss(project, folder, DAYS[2]))


def test_a_backtest_refuses_what_it_cannot_score(project):
    with pytest.raises(InputError, match="holds 2021-03-01 to 2021-03-04"):
        backtest(project, DAYS[3], DAYS[3])
    with pytest.raises(InputError, match="nearest valid name is 'games'"):
        backtest(project, DAYS[2], DAYS[2], "game")
