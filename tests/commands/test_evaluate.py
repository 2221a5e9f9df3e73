import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from installcast.tasks.predict import score_file
from tests.commands.network import command, log_file, true_ctr, write_day


@pytest.fixture
def rows(tmp_path):
    write_day(tmp_path, 4, rows=3000)
    rows = pd.read_csv(log_file(tmp_path, 4))
    return rows.assign(truth=true_ctr(rows["ad"]), old=np.where(rows.index % 3, 0.6, np.nan))


@pytest.fixture
def evaluated(trained_network, tmp_path):
    def evaluate(rows, *options):
        rows.to_csv(tmp_path / "rows.csv", index=False)
        return command("evaluate", trained_network.settings.file, tmp_path / "rows.csv", *options)

    return evaluate


def test_the_figures_are_scikit_learns_overall_by_slice_and_of_other_scores(evaluated, rows, trained_network, tmp_path):
    _, output, errors = evaluated(rows, "--json", "--by", "category", "--pctr", "truth", "--pctr", "old")
    assert output, errors
    found, rows = json.loads(output), rows.assign(**score_file(trained_network, tmp_path / "rows.csv"))
    ctr, clicks = found["tasks"]["ctr"], rows[rows["clicked"] == 1]
    (games,) = (each for each in ctr["slices"] if (each["column"], each["value"]) == ("category", "1"))
    for figures, labels, scores in [
        (ctr, rows["clicked"], rows["pctr"]),
        (found["tasks"]["cvr"], clicks["installed_at"].notna(), clicks["pcvr"]),
        (games, *rows.loc[rows["ad"] % 2 == 1, ["clicked", "pctr"]].T.to_numpy()),
        (ctr["others"]["old"], *rows[["clicked", "old"]].dropna().T.to_numpy()),
    ]:
        expected = {"auc": roc_auc_score(labels, scores), "log_loss": log_loss(labels, scores)}
        for name, value in (expected | {"bias": scores.sum() / labels.sum()}).items():
            low, high = figures[f"{name}_interval"]
            assert figures[name] == pytest.approx(value) and low - 1e-9 <= value <= high + 1e-9
        assert figures["rows"] == len(labels)
    assert ctr["others"]["old"]["log_loss_ratio_interval"][1] < 1 < ctr["others"]["truth"]["log_loss_ratio_interval"][1]
    assert sum(each["weight"] * each["observed"] for each in ctr["calibration"]) == pytest.approx(rows["clicked"].sum())
    assert found["notes"] == []


def test_other_scores_that_are_all_empty_are_pointed_out(evaluated, rows):
    found = json.loads(evaluated(rows[:200].assign(old="NA"), "--json", "--pctr", "old")[1])
    assert found["tasks"]["ctr"]["others"] == {}
    assert found["notes"] == ["'old' is empty in every row, so it is not compared."]


def test_an_install_after_its_window_is_no_positive(evaluated, rows):
    late = rows.assign(installed_at=pd.to_datetime(rows["installed_at"]) + pd.Timedelta(days=1, seconds=1))
    cvr = json.loads(evaluated(late, "--json")[1])["tasks"]["cvr"]
    assert (cvr["positives"], cvr["auc"], cvr["bias_interval"]) == (0, None, [None, None])


def test_a_label_may_be_named_and_rows_that_were_learnt_from_are_pointed_out(evaluated, trained_network):
    rows = pd.read_csv(log_file(trained_network.settings.file.parent, 3)).drop(columns="installed_at")
    code, output, _ = evaluated(rows.rename(columns={"clicked": "y"}), "--clicked", "y", "--by", "day")
    assert code == 0 and "CTR by day" in output and "CVR" not in output
    assert "2,000 rows are from 2024-03-03 or earlier" in output


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda rows: rows.drop(columns=["clicked", "installed_at"]), [], "with --clicked or --converted"),
        (lambda rows: rows.assign(clicked="maybe"), [], "line 2: clicked 'maybe' is not a label"),
        (lambda rows: rows[:0], [], "no row of impressions"),
        (lambda rows: rows, ["--clicked", "click"], "no column 'click', which --clicked names"),
        (lambda rows: rows, ["--by", "sight"], "no column 'sight'; the nearest valid name is 'site'"),
        (lambda rows: rows, ["--pctr", "ad"], "'ad' does not hold probabilities"),
        (lambda rows: rows.assign(old="12%"), ["--pctr", "old"], "row 1 has '12%'"),
    ],
)
def test_bad_input_is_named(evaluated, rows, change, options, message):
    code, _, errors = evaluated(change(rows[:50]), *options)
    assert code == 2 and message in errors
