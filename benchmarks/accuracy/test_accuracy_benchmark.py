import math

import numpy as np
import pandas as pd
import pytest
import yaml

from benchmarks.accuracy.datasets import DataSet, every, last_days
from benchmarks.accuracy.encoding import Encoder
from benchmarks.accuracy.product import SETTINGS, TEST, write_files
from benchmarks.accuracy.summary import summarize
from benchmarks.accuracy.tuning import Fitted, Peer, tune


@pytest.fixture
def dated(tmp_path, monkeypatch):
    """Ten days of 20 rows, a quarter of them clicked. Each day has an ad of its own."""
    days = np.repeat(np.arange(1, 11), 20)
    rows = {"time": [f"2024-05-{day:02d} 10:00:00" for day in days], "user": np.arange(200) % 7, "ad": days}
    pd.DataFrame(rows | {"click": (np.arange(200) % 4 == 0) * 1}).to_csv(tmp_path / "log.csv", index=False)
    monkeypatch.setattr("benchmarks.accuracy.datasets.DATA", tmp_path)
    log = {"path": "log.csv", "columns": {"time": "time", "user": "user", "clicked": "click"}}
    settings = {"logs": {"impressions": log}, "features": {"demand": ["ad"]}}
    return DataSet("log", settings, last_days("time", days=2, step=3), dated=True)


def days_of(rows):
    return sorted(set(rows["ad"].astype(int)))


def test_a_dated_split_validates_and_tests_on_later_rows(dated):
    assert list(map(days_of, dated.split(1).for_peers())) == [[1, 2, 3, 4], [5], [6, 7]]


def test_undated_splits_test_on_different_rows():
    splits = [every(5)(pd.DataFrame(index=range(10)), number) for number in (0, 1)]
    assert [np.flatnonzero(test).tolist() for _, test in splits] == [[0, 5], [1, 6]]
    assert all((training ^ test).all() for training, test in splits)


def test_the_product_is_given_no_test_row_in_its_log_and_no_test_outcome(dated, tmp_path):
    write_files(dated.split(0), folder := tmp_path / "run")
    log = yaml.safe_load((folder / SETTINGS).read_text())["logs"]["impressions"]
    test = pd.read_csv(folder / TEST)
    assert days_of(pd.read_csv(folder / log["path"])) == [1, 2, 3, 4, 5, 6, 7, 8]
    assert (days_of(test), list(test.columns)) == ([9, 10], ["time", "user", "ad"])


def test_a_peer_is_given_the_user_and_knows_only_the_values_that_it_fitted(dated):
    fitted, _, test = dated.split(1).for_peers()
    encoder = Encoder(dated, fitted)
    assert encoder.sizes == {"ad": 5, "user": 8}
    assert set(encoder.codes(test)["ad"]) == {0}
    assert encoder.codes(test)["user"].all()


def test_tuning_finds_the_best_setting_and_resumes_only_for_want_of_time(dated, tmp_path):
    fits = []

    def fit(_split, settings, rows, _stop):
        fits.append((settings["rate"], len(rows)))
        return Fitted(len, lambda count: np.full(count, settings["rate"]), rounds=1)

    peer = Peer("constant", fit, {"rate": (0.1, 0.25, 0.5, 0.9)}, {"rate": 0.9})
    split, file = dated.split(1), tmp_path / "trials.json"
    first = tune(peer, split, 0, file)
    assert tune(peer, split, first["cpu_seconds"], file) == first
    assert fits == [(0.9, 80), (0.9, 100)]
    assert tune(peer, split, math.inf, file)["settings"] == {"rate": 0.25}
    assert fits[2:] == [(0.5, 80), (0.25, 80), (0.1, 80), (0.25, 100)]


def result(loss, seconds=10):
    return {"served": True, "auc": 0.7, "log_loss": loss, "cpu_seconds": seconds}


def test_the_best_peer_is_the_best_on_average():
    runs = [
        {"installcast": result(0.5), "peers": {"steady": result(0.5, 20), "erratic": result(loss, seconds)}}
        for loss, seconds in ((0.4, 30), (0.8, 5))
    ]
    figures = summarize("log", runs)
    assert figures["log"]["best_peer"] == "steady"
    assert (figures["log_log_loss_over_best_peer"], figures["log_least_peer_time_over_ours"]) == (1, 0.5)


def test_a_split_without_a_champion_is_not_averaged_away():
    runs = [{"installcast": each, "peers": {}} for each in (result(0.5), {"served": False, "cpu_seconds": 1})]
    figures = summarize("log", runs)
    assert figures["log_champions"] == 1
    assert math.isnan(figures["log_auc"])
