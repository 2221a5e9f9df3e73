"""History and counts hold only what serving would have known, and a user's own history is used by default."""

import numpy as np
import pyarrow as pa
import pytest

from installcast.datasets import examples_step, load_examples, model_inputs
from installcast.metrics import auc
from installcast.training import train_model
from installcast.training.value_history import COUNT_BINS, History
from tests.attribution.logs import CLICKS, CONVERSIONS, IMPRESSIONS, at, event, load, march, with_roles


def examples_and_inputs(project, task, day):
    return load_examples(project.lake, project.lake.ensure(examples_step(project, task, day))), model_inputs(project)


@pytest.mark.parametrize(
    ("lag_days", "expected"),
    [(1, [(0, 0), (0, 0), (0, 2), (0, 2), (1, 2), (1, 3)]), (2, [(0, 0), (0, 0), (0, 0), (0, 2), (0, 2), (1, 2)])],
)
def test_a_row_knows_the_outcomes_that_had_arrived_before_its_day(make_project, lag_days, expected):
    """Two clicks on the first day, and one on each of the next four. The first one's install arrives on the third."""
    clicks = [event(f"c{n}", at(day, seconds=n)) for n, day in enumerate((1, 1, 2, 3, 4, 5))]
    logs = {"clicks": with_roles(CLICKS, impression_id=None, user="user")}
    final = CONVERSIONS | {"labels_final": True}
    rows = {"clicks": clicks, "conversions": [event("i", at(2), "c0", arrived=at(3))]}
    project = load(make_project, logs | {"conversions": final}, rows, synthesized={"lag_days": lag_days})
    examples, inputs = examples_and_inputs(project, "cvr", march(5))
    history, order = History(examples, inputs.lag_days), np.argsort(examples.rows["serve_time"].to_numpy())

    binned = history.outcomes(np.ones(6, np.uint8), 2)
    assert [divmod(code, COUNT_BINS) for code in binned.of_rows[order]] == expected
    assert [divmod(code, COUNT_BINS) for code in binned.of_codes] == [(0, 0), (1, 3)]
    counts = history.counts(np.array([1, 1, 1, 1, 2, 2])[np.argsort(order)], 3).of_rows[order]
    assert counts[0] == counts[1] != 0 and counts[4] == 0  # no earlier day; a value that only comes again later


def test_in_an_undated_log_a_value_seen_once_has_no_history_and_no_count(make_project):
    rows = [{"ad": "a", "hit": n % 2} for n in range(6)]
    logs = {"impressions": {"path": "impressions.csv", "columns": {"clicked": "hit"}}}
    project = load(make_project, logs, {"impressions": rows})
    examples, inputs = examples_and_inputs(project, "ctr", project.lake.days("admitted/impressions")[-1])
    history, codes = History(examples, inputs.lag_days), np.array([1, 2, 2, 2, 0, 0])
    assert history.counts(codes, 3).of_rows.tolist() == [0, 2, 2, 2, 0, 0]
    assert history.counts(codes, 3).of_codes.tolist() == [0, 1, 2]
    assert (history.outcomes(codes, 3).of_rows > 0).tolist() == [False, False, True, True, False, False]


@pytest.mark.parametrize(
    ("settings", "fields"),
    [
        ({}, ["ad", "user"]),
        ({"features": {"demand": ["ad"], "user": ["user"]}}, ["ad", "user"]),
        ({"training": {"history": False}}, ["ad"]),
    ],
)
def test_users_who_differ_are_scored_as_well_as_by_their_past_click_rate(make_project, settings, fields):
    random, count = np.random.default_rng(0), 6000
    users, days = random.integers(300, size=count), np.arange(count) * 4 // count + 1
    hits = random.binomial(1, random.beta(1, 3, 300)[users])
    rows = [
        event(str(n), at(int(days[n]), seconds=n), user=f"u{users[n]}", ad=n % 5, hit=hits[n]) for n in range(count)
    ]
    logs = {"impressions": with_roles(IMPRESSIONS, clicked="hit")}
    project = load(make_project, logs, {"impressions": rows}, **settings)
    examples, inputs = examples_and_inputs(project, "ctr", march(4))
    model = train_model(examples, inputs, [], project.settings.training).model

    past, last = days < 4, days == 4
    rates = (np.bincount(users[past], hits[past]) + 1) / (np.bincount(users[past]) + 4)
    ids = [f"u{user}" for user in users[last]]
    scores = model.predict(pa.table({"user_id": ids, "c_user": ids, "c_ad": (np.flatnonzero(last) % 5).astype(str)}))
    assert [field.name for field in model.fields] == fields
    assert (auc(hits[last], scores) > auc(hits[last], rates[users[last]]) - 0.01) == ("user" in fields)
