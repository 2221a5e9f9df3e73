import numpy as np
import pyarrow as pa
import pytest

from installcast.datasets import Examples
from installcast.model import Field, Model, Vocabulary
from installcast.release.bias import bias_interval, slice_biases
from installcast.release.gates import Evaluation, champion, constant
from installcast.release.scoring import Scored, newest_days
from tests.release.shop import configure


def examples(labels, users=None, days=None, mature=None, rows=None):
    count = len(labels)
    return Examples(
        rows=pa.table(rows or {"row": np.arange(count)}),
        labels=np.asarray(labels, float),
        weights=np.ones(count),
        users=np.arange(count) if users is None else users,
        fold=np.full(count, 7, np.uint8),
        days=(np.zeros(count, int) if days is None else days).astype("datetime64[D]"),
        mature=np.ones(count, bool) if mature is None else mature,
    )


def test_with_no_positives_the_bound_is_poissons():
    interval = bias_interval(Scored(examples(np.zeros(1000)), np.full(1000, 0.01)), 0.95)
    assert interval.low == pytest.approx(10 / -np.log(0.025), rel=0.005)


def test_bias_intervals_cover_when_a_few_users_hold_most_positives():
    random, users, covered = np.random.default_rng(0), np.arange(6000) // 20, 0
    for _ in range(200):
        rates = np.where(random.random(300) < 0.1, 0.82, 0.02)[users]
        interval = bias_interval(Scored(examples(random.random(6000) < rates, users), np.full(6000, 0.1)), 0.95)
        covered += interval.low <= 1 <= interval.high
    assert 183 <= covered <= 199


def test_two_hundred_sound_slices_hold_together():
    random = np.random.default_rng(0)
    rows = {f"field_{number}": random.integers(10, size=4000).astype(str) for number in range(20)}
    fields = tuple(Field(name=name, column=name, side="other") for name in rows)
    model = Model(fields, (), dict.fromkeys(rows, Vocabulary((), np.zeros(0, np.int32))), (0, 0), ())
    alarms = 0
    for _ in range(30):
        scored = Scored(examples(random.random(4000) < 0.05, rows=rows), np.full(4000, 0.05))
        biases = slice_biases(scored, model, 0.05, 0.95)
        alarms += not all(interval.low <= 1 <= interval.high for interval in biases.values())
    assert len(biases) == 200
    assert alarms <= 3


def test_a_dozen_positives_vouch_for_a_good_ranking_and_not_for_a_random_one(tmp_path):
    settings = configure(tmp_path).settings
    random, outcomes = np.random.default_rng(0), {"good": [], "random": []}
    scores = np.where(np.arange(1000) < 30, 0.35, 0.0015) * random.uniform(0.8, 1.2, 1000)
    for _ in range(20):
        drawn = examples(random.random(1000) < scores, users=np.arange(1000) % 200)
        for name, given in (("good", scores), ("random", random.uniform(0.008, 0.016, 1000))):
            outcomes[name].append(
                constant(Evaluation("cvr", None, Scored(drawn, given), settings.release.gates)).outcome
            )
    assert outcomes["good"].count("passed") >= 18
    assert outcomes["random"] == ["insufficient"] * 20


def test_a_doubtful_loss_against_the_champion_is_neither_passed_nor_failed(tmp_path):
    ours, theirs = (Scored(examples(np.arange(400) % 10 == 0), np.full(400, score)) for score in (0.135, 0.1))
    result = champion(Evaluation("ctr", None, ours, configure(tmp_path).settings.release.gates, champion=theirs))
    assert result.interval[0] < 0.01 < result.value
    assert result.outcome == "insufficient"


@pytest.mark.parametrize(
    ("positives_a_day", "mature_days", "chosen"),
    [(500, 7, [4, 5, 6]), (130, 7, [2, 3, 4, 5, 6]), (500, 0, [7, 8, 9]), (700, 1, [0]), (250, 1, [0, 8, 9])],
)
def test_the_newest_mature_days_are_used_and_more_while_positives_are_few(positives_a_day, mature_days, chosen):
    days = np.repeat(np.arange(10), positives_a_day)
    rows = newest_days(examples(np.ones(len(days)), days=days, mature=days < mature_days), 3)
    assert np.unique(days[rows]).tolist() == chosen
