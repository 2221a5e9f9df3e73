from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from installcast.datasets import Examples
from installcast.metrics import sigmoid
from installcast.model import Field, Model, Vocabulary
from installcast.release.bias import bias_interval, excess_variance, slice_biases
from installcast.release.gates import Evaluation, auc_drop, champion, constant, overfit
from installcast.release.scoring import Scored, newest_days
from installcast.schema.split import Split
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


def test_one_day_says_nothing_of_how_days_differ():
    assert {excess_variance(np.array([rows, 1e-13]), np.array([3.0, 0]), 0.1) for rows in range(1, 200)} == {0.1**2}


def one_field(name):
    field = Field(name=name, column=name, side="other")
    return Model((field,), (), {name: Vocabulary((), np.zeros(0, np.int32))}, (0, 0), ())


def test_a_slice_of_one_user_is_not_judged_and_one_of_a_few_is_not_sure():
    users = np.concatenate([np.zeros(300, int), 1 + np.arange(300) % 3, 4 + np.arange(1400)])
    rows = {"kind": np.repeat(["one", "three", "many"], [300, 300, 1400])}
    scored = Scored(examples(np.arange(2000) % 10 == 0, users, rows=rows), np.full(2000, 0.5))
    biases = slice_biases(scored, one_field("kind"), 0.05, 0.99)
    assert biases.keys() == {"kind is three", "kind is many"}
    assert biases["kind is three"].low < 1 < 3 < biases["kind is many"].low


def test_a_value_that_training_hardly_saw_is_not_judged():
    def scored(new):
        rows = {"ad": np.repeat(["new", "old"], [new, 1000 - new])}
        return Scored(examples(np.arange(1000) % 10 == 0, rows=rows), np.full(1000, 0.1))

    judged = [list(slice_biases(scored(400), one_field("ad"), 0.05, 0.99, scored(new).examples)) for new in (20, 300)]
    assert judged == [["ad is old"], ["ad is new", "ad is old"]]


def test_bias_intervals_cover_when_rates_move_from_day_to_day():
    random, covered, alone, doubled = np.random.default_rng(0), 0, 0, 0

    def scored(count, score):
        days = np.repeat(np.arange(count), 2000)
        rates = 0.2 * random.lognormal(-0.02, 0.2, count)[days]
        return Scored(examples(random.random(len(days)) < rates, days=days), np.full(len(days), score))

    for _ in range(60):
        earlier, later = scored(21, 0.2).examples, scored(3, 0.2)
        allowing, plain = bias_interval(later, 0.95, earlier), bias_interval(later, 0.95)
        covered += allowing.low <= 1 <= allowing.high
        alone += plain.low <= 1 <= plain.high
        doubled += bias_interval(replace(later, scores=2 * later.scores), 0.95, earlier).low > 1.2
    assert alone < 35 < 53 < covered
    assert doubled > 53


@pytest.mark.parametrize(
    ("by", "stretch", "outcome"),
    [("time", 1, "passed"), ("row", 1, "passed"), ("time", 3, "failed"), ("user", 1, "failed")],
)
def test_a_wide_gap_in_auc_fails_only_with_overconfidence(tmp_path, by, stretch, outcome):
    random = np.random.default_rng(0)
    margins = random.normal(0, 0.6, 5000)
    later = replace(examples(random.random(5000) < sigmoid(margins - 1)), split=Split(by=by))
    scores, limits = sigmoid(stretch * margins - 1), configure(tmp_path).settings.release.gates
    learnt = Scored(examples(random.random(5000) < sigmoid(6 * margins)), scores)
    assert overfit(Evaluation("ctr", None, Scored(later, scores), limits, learnt, max_overfit=0.15)).outcome == outcome


@pytest.mark.parametrize(
    ("shown", "outcome"), [(range(100), "failed"), (range(10), "insufficient"), (range(100, 110), "failed")]
)
def test_a_fall_in_auc_is_no_fault_where_a_few_known_ads_have_taken_the_traffic(tmp_path, shown, outcome):
    random, ads = np.random.default_rng(0), Vocabulary.learn(pa.array(map(str, range(100))), 1)
    model = Model((Field(name="ad", column="ad", side="demand"),), (), {"ad": ads}, (0, 0), ())
    earlier, later = (
        examples(random.random(5000) < 0.2, rows={"ad": random.choice(each, 5000).astype(str)})
        for each in (range(100), shown)
    )
    limits = configure(tmp_path).settings.release.gates
    evaluation = Evaluation("ctr", model, Scored(later, random.random(5000)), limits, auc_floor=0.7, window=earlier)
    assert auc_drop(evaluation).outcome == outcome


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
