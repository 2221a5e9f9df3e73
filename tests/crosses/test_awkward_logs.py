from dataclasses import replace
from typing import get_args

import numpy as np
import pyarrow as pa
import pytest

from installcast.config.crosses import Crosses, Method
from installcast.config.modelling import Training
from installcast.crosses.discovery import Search
from installcast.datasets import Examples, ModelInputs
from installcast.datasets.split import GATE, assign_folds, split_rows
from installcast.model import Field
from installcast.schema.split import Split

ROWS = 1200
_random = np.random.default_rng(0)
COIN, OTHER, NOISE = _random.integers(2, size=(3, ROWS))
ROW = np.arange(ROWS)
XOR = np.where(_random.random(ROWS) < 0.9, COIN ^ OTHER, NOISE)


def examples_of(columns, labels, users=ROW):
    rows = pa.table({name: np.asarray(values).astype(str) for name, values in columns.items()})
    count = len(labels)
    rows = rows.append_column("vertical", pa.array(["global"] * count))
    days, mature = np.zeros(count, "datetime64[D]"), np.ones(count, bool)
    return Examples(
        rows, labels.astype(float), np.ones(count), users[:count], assign_folds(users[:count], 0), days, mature
    )


def discover(examples, lists=()):
    names = [name for name in examples.rows.column_names if name not in ("vertical", "serve_time")]
    as_list = {"separator": "|", "max_values": 5}
    fields = (Field(name=name, column=name, side="other", **(as_list if name in lists else {})) for name in names)
    inputs = ModelInputs(tuple(fields), ())
    search = Search.prepare("ctr", examples, inputs, ["global"], Training(method="two_step"), Crosses())
    return search.entries({method: search.propose(method) for method in get_args(Method)})


@pytest.mark.parametrize(
    ("columns", "labels", "users"),
    [
        pytest.param({"a": COIN}, NOISE, ROW, id="one field"),
        pytest.param({"a": 0 * ROW, "b": ROW, "c": COIN}, NOISE, ROW, id="a constant and an id"),
        pytest.param({"a": ROW < 3, "b": ROW > ROWS - 4}, NOISE, ROW, id="nearly constant"),
        pytest.param({"a": ROW // 3, "b": ROW % 400}, NOISE, ROW, id="no pair of values recurs"),
        pytest.param({"a": COIN, "b": OTHER}, COIN, ROW, id="one field decides the outcome"),
        pytest.param({"a": COIN, "b": OTHER}, ROW == 5, ROW, id="one positive"),
        pytest.param({"a": COIN, "b": OTHER}, NOISE, 0 * ROW, id="one user"),
        pytest.param({"a": COIN[:40], "b": OTHER[:40]}, NOISE[:40], ROW, id="forty rows"),
    ],
)
def test_a_log_with_nothing_to_find_gives_an_empty_pool(columns, labels, users):
    assert discover(examples_of(columns, labels, users)) == []


def test_every_method_finds_the_only_pair_of_a_tiny_log():
    (entry,) = discover(examples_of({"a": COIN, "b": OTHER}, XOR))

    assert (entry.fields, entry.proposed_by) == (("a", "b"), ("gbdt", "mlp", "residual"))


def test_a_list_is_crossed_with_a_plain_field_but_never_with_another_list():
    tags = [f"tag{coin}|other{row % 3}" if row % 10 else "" for row, coin in enumerate(COIN)]
    examples = examples_of({"tags": tags, "plain": OTHER, "twin": OTHER}, XOR)

    assert [entry.fields for entry in discover(examples, ["tags", "twin"])] == [("plain", "tags")]


def in_time_order(examples):
    times = np.datetime64("2026-03-01", "us") + ROW * np.timedelta64(1, "h")
    split, fold = split_rows(Split(by="time"), ROW, examples.users, times, examples.weights)
    return replace(examples, rows=examples.rows.append_column("serve_time", pa.array(times)), fold=fold, split=split)


def test_a_split_by_time_finds_a_users_own_tastes():
    users = ROW % 40
    examples = examples_of({"user": users, "b": OTHER}, (users % 2) ^ OTHER, users)

    assert [entry.fields for entry in discover(in_time_order(examples))] == [("b", "user")]
    assert discover(examples) == []


def test_a_cross_that_holds_only_for_the_moment_fails_on_later_rows():
    examples = examples_of({"week": ROW // 75, "b": OTHER}, (ROW // 75 % 2) ^ OTHER)

    assert [entry.fields for entry in discover(examples)] == [("b", "week")]
    assert discover(in_time_order(examples)) == []


def test_the_gate_users_outcomes_are_never_read():
    columns = {"a": COIN, "b": OTHER, "c": ROW % 5}
    examples = examples_of(columns, XOR)

    assert discover(examples_of(columns, np.where(examples.part == GATE, 1 - XOR, XOR))) == discover(examples) != []
