import os

import numpy as np
import pandas as pd
import pytest

from installcast.datasets import load_examples
from installcast.model import load_bundle
from installcast.registry import ReleaseLog
from tests.commands.network import ADS, command, configure, day, log_file, true_ctr


def predicted(project, rows):
    folder = project.settings.file.parent
    rows.to_csv(folder / "rows.csv", index=False)
    code, _, errors = command("predict", project.settings.file, folder / "rows.csv", "--output", folder / "scores.csv")
    assert code == 0, errors
    return pd.read_csv(folder / "scores.csv")


def logged(folder, *numbers):
    return pd.concat(pd.read_csv(log_file(folder, number), dtype=str) for number in numbers)


def test_a_row_gets_the_features_that_it_had_in_training(project, tmp_path):
    model = load_bundle(project.lake, ReleaseLog(project.lake).champions()["global"].bundle).models["ctr"]
    examples = load_examples(project.lake, project.lake.manifest("examples/default/ctr", day(3))).rows
    synthesized = [field.column for field in model.fields if field.column.startswith("s_")]
    assert any(len(examples[column].unique()) > 3 for column in synthesized)
    times = examples["event_time"].to_pandas().astype(str)
    in_training = sorted(zip(times, model.predict(examples).round(10), strict=True))

    rows = logged(tmp_path, 3, 1, 2)
    assert sorted(zip(rows["time"], predicted(project, rows)["pctr"].round(10), strict=True)) == in_training


def test_scores_keep_the_rows_order_and_need_no_outcomes(project, tmp_path):
    rows = logged(tmp_path, 3)[:200]
    scores = predicted(project, rows)
    assert list(scores) == ["pctr", "pcvr"]
    backwards = pd.concat([rows[::-1], rows[:1]]).drop(columns=["clicked", "installed_at"])
    assert predicted(project, backwards).to_numpy().tolist() == [*scores[::-1].to_numpy().tolist(), [*scores.iloc[0]]]


def test_unseen_ads_are_scored_by_their_category_rating_and_advertiser(project):
    ads = np.arange(ADS, ADS + 12)
    rows = pd.DataFrame({"time": f"{day(4)} 12:00:00", "user": "stranger", "ad": [*ads, "unlisted"], "site": "news"})
    scores = predicted(project, rows)["pctr"].to_numpy()
    assert scores[:12] == pytest.approx(true_ctr(ads), abs=0.06)
    assert len(set(scores)) == 13


@pytest.mark.parametrize(
    ("content", "output", "message"),
    [
        ("time,user,ad\n2024-03-04 12:00:00,1,1\n", "scores.csv", "'site'"),
        ("time,user,ad,site\n2024-03-04 12:00:00,1,1,news\nsoon,1,1,news\n", "scores.csv", "line 3"),
        ("time,user,ad,site\n2024-03-04 12:00:00,1,1,news\n", "rows.csv", "other than the input"),
    ],
)
def test_a_bad_file_is_refused_and_nothing_is_overwritten(project, tmp_path, content, output, message):
    (tmp_path / "rows.csv").write_text(content)
    (tmp_path / "scores.csv").write_text("earlier scores")
    code, _, errors = command("predict", project.settings.file, tmp_path / "rows.csv", "-o", tmp_path / output)
    assert code == 2 and message in errors
    assert [(tmp_path / name).read_text() for name in ("rows.csv", "scores.csv")] == [content, "earlier scores"]


def test_a_pipe_or_a_link_is_written_through_and_not_replaced(project, tmp_path):
    expected = predicted(project, logged(tmp_path, 3)[:5])
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("linked.csv")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        for name in ("pipe", "link"):
            assert command("predict", project.settings.file, tmp_path / "rows.csv", "-o", tmp_path / name)[0] == 0
        assert pd.read_csv(pipe).equals(expected)
    assert pd.read_csv(tmp_path / "linked.csv").equals(expected)


def test_unknown_values_are_counted_and_near_misses_named(project, tmp_path):
    sites = ["news", "NEWS", "NEWS", "ma il", "radio", None]
    rows = pd.DataFrame({"time": f"{day(4)} 12:00:00", "user": "stranger", "ad": "7", "site": sites})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    code, _, errors = command("predict", project.settings.file, tmp_path / "rows.csv", "-o", tmp_path / "scores.csv")
    finding = "model does not know 3 of its values, in 4 of 6 rows; near misses: 'NEWS' for 'news', 'ma il' for 'mail'"
    assert (code, errors.splitlines()[1:]) == (0, [f"site: the CTR {finding}", f"site: the CVR {finding}"])


def test_a_file_with_no_rows_gets_only_the_header(project, tmp_path):
    assert predicted(project, logged(tmp_path, 3)[:0]).to_dict("list") == {"pctr": [], "pcvr": []}


def test_without_a_champion_predict_says_what_to_do(tmp_path):
    file = configure(tmp_path, days=[1]).settings.file
    code, _, errors = command("predict", file, log_file(tmp_path, 1), "-o", tmp_path / "scores.csv")
    assert code == 1 and "there is no champion yet; `installcast run" in errors
