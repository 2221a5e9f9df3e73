import numpy as np
import pytest

from installcast.datasets import GATE, TRAIN, TUNE, load_examples
from installcast.datasets.split import PART_OF_FOLD, assign_folds, split_rows
from installcast.schema.split import Split
from installcast.tasks.run import run
from tests.attribution.logs import at, event, load, march
from tests.datasets.test_examples import IN_ROW, examples_of

ROWS = 8000
KEYS, USERS = np.arange(ROWS), np.arange(ROWS) // 4 % 300
START = np.datetime64("2024-03-01", "us")
TIMES = START + (KEYS // 4 * 345).astype("timedelta64[s]")  # requests of four rows, over eight days


def parts(times=TIMES, weights=None, **asked):
    rows = len(times)
    weights = np.ones(rows) if weights is None else weights
    split, folds = split_rows(Split(**asked), KEYS[:rows], USERS[:rows], times, weights)
    return split, PART_OF_FOLD[folds]


def test_the_newest_quarter_is_held_out_in_whole_requests():
    split, part = parts()
    assert TIMES[part == TRAIN].max() < np.datetime64(split.held_out_from) == TIMES[part != TRAIN].min()
    assert np.bincount(part) / ROWS == pytest.approx([0.75, 0.125, 0.125], abs=0.015)
    assert (part.reshape(-1, 4) == part[::4, None]).all()


def test_a_gate_row_was_a_gate_row_the_day_before_too():
    yesterday, today = parts(TIMES[:7000])[1], parts()[1][:7000]
    assert set(yesterday[today == GATE]) == {GATE}


def test_a_stray_late_row_moves_nothing_and_incomplete_labels_move_the_start_back():
    stray = TIMES.copy()
    stray[-1] += np.timedelta64(20, "D")
    assert parts(stray)[0] == parts()[0]
    assert np.mean(parts(weights=np.where(KEYS < 6000, 1, 0.25))[1] == TRAIN) == pytest.approx(
        6500 * 0.75 / ROWS, abs=0.001
    )


def test_no_row_before_a_given_start_is_held_out():
    assert np.sum(parts(held_out_from=TIMES[7000].item())[1] != TRAIN) == 1000
    assert parts(held_out_from=TIMES[1000].item())[0] == parts()[0]


@pytest.mark.parametrize("late_rows", [0, 5])
def test_times_that_cannot_be_split_give_a_split_by_row(late_rows):
    split, part = parts(START + (late_rows > KEYS).astype("timedelta64[h]"))
    assert split == Split(by="row")
    assert part.tolist() == PART_OF_FOLD[assign_folds(KEYS, 0)].tolist()


def test_two_dates_are_split_between_them():
    part = parts(START + (KEYS >= 4000).astype("timedelta64[D]"))[1]
    assert (set(part[:4000]), set(part[4000:])) == ({TRAIN}, {TUNE, GATE})


@pytest.mark.slow
def test_verticals_share_the_split_and_one_that_lies_on_one_side_is_left_to_global(make_project):
    random, rows = np.random.default_rng(0), []
    for row, ad in enumerate(random.integers(2, size=4000).tolist()):
        day = 1 + row // 1000
        section = "main" if row % 2 else {1: "ended", 2: "ended", 3: "main", 4: "begun"}[day]
        hit = int(random.random() < 0.1 + 0.5 * ad)
        rows.append(event(str(row), at(day), user=f"u{row % 500}", ad=str(ad), hit=hit, section=section))
    log = IN_ROW["impressions"]
    logs = {"impressions": log | {"columns": log["columns"] | {"vertical": "section"}}}
    settings = {"training": {"min_examples": 100}, "crosses": {"methods": []}, "release": {"mlflow": False}}
    project = load(make_project, logs, {"impressions": rows}, **settings)
    assert len({examples_of(project, "ctr", 4, name).split for name in ("global", "main", "ended", "begun")}) == 1
    assert [len(examples_of(project, "ctr", 4, name)) for name in ("begun", "global")] == [500, 4000]
    stored = project.lake.manifest("examples/default/ctr", march(4))
    splits = [load_examples(project.lake, stored, split=Split(by=by)).split.by for by in ("user", "time")]
    assert splits == ["user", "time"]
    summary = run(project)
    assert (summary["served"], {each["vertical"] for each in summary["champions"]}) == (True, {"global", "main"})
