from random import Random

import numpy as np
import pytest

from installcast.datasets import GATE, TRAIN, TUNE, examples_step, load_examples, model_inputs, trainable_verticals
from installcast.datasets.split import assign_folds
from installcast.schema.hashing import stable_hash
from installcast.training import train_model
from tests.attribution.logs import CLICKS, CONVERSIONS, IMPRESSIONS, at, event, load, march, with_roles

IN_ROW = {"impressions": with_roles(IMPRESSIONS, clicked="hit")}
TWO_LOGS = {"clicks": with_roles(CLICKS, impression_id=None), "conversions": CONVERSIONS}


def examples_of(project, task, day, vertical="global"):
    stored = project.lake.ensure(examples_step(project, task, march(day)))
    return load_examples(project.lake, stored, vertical, project.settings.training.wanted_split)


def parts_by(examples, column):
    parts = {}
    for value, part in zip(examples.rows[column].to_pylist(), examples.part.tolist(), strict=True):
        parts.setdefault(value, []).append(part)
    return parts


def test_the_split_is_splitmix64_of_an_md5():
    # The generator's published first outputs from state 0, and MD5("abc") = 900150983cd24fb0...
    outputs = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    assert [assign_folds(np.array([0]), seed)[0] for seed in range(3)] == [output >> 61 for output in outputs]
    assert stable_hash("abc") == 0xB04FD23C98500190 >> 1


def test_users_are_split_whole_and_rows_with_no_real_user_one_by_one(make_project):
    nobodies = ["", "unknown", "00000000-0000-0000-0000-000000000000", "shared kiosk"]
    users = [f"user {number}" for number in range(2000)] * 2 + nobodies * 300
    rows = [event(str(row), at(1 + row % 3), user=user, ad=f"of_{user}", hit=row % 2) for row, user in enumerate(users)]
    logs = {"impressions": IN_ROW["impressions"] | {"placeholder_users": ["unknown"]}}
    project = load(make_project, logs, {"impressions": rows}, training={"split": "user"})
    parts = parts_by(examples_of(project, "ctr", 3), "c_ad")

    for nobody in nobodies:
        own = parts.pop(f"of_{nobody}")
        assert own.count(TRAIN) / 300 == pytest.approx(0.75, abs=0.08)
    keys = np.array([stable_hash(ad.removeprefix("of_")) for ad in parts])
    expected = [[{6: TUNE, 7: GATE}.get(fold, TRAIN)] * 2 for fold in assign_folds(keys, 0).tolist()]
    assert list(parts.values()) == expected
    shares = np.bincount([part for part, _ in expected]) / 2000
    assert shares == pytest.approx([0.75, 0.125, 0.125], abs=0.025)


def test_sampling_negatives_keeps_every_positive_and_the_calibration(make_project):
    random, rates = Random(0), {"a": 0.02, "b": 0.2}
    ads = random.choices("ab", k=20_000)
    rows = [event(str(n), at(1), user=f"u{n}", ad=ad, hit=int(random.random() < rates[ad])) for n, ad in enumerate(ads)]
    project = load(make_project, IN_ROW, {"impressions": rows}, training={"negative_rate": 0.2, "l2": [0.1]})
    examples, positives = examples_of(project, "ctr", 1), sum(row["hit"] for row in rows)

    assert examples.labels.sum() == positives
    assert len(examples) - positives == pytest.approx(0.2 * (20_000 - positives), rel=0.05)
    assert examples.weights.sum() == pytest.approx(20_000)
    model = train_model(examples, model_inputs(project), [], project.settings.training).model
    scores = dict(zip(examples.rows["c_ad"].to_pylist(), model.predict(examples.rows), strict=True))
    assert scores == pytest.approx(rates, rel=0.15)


def test_a_late_conversion_reaches_its_clicks_day_but_no_earlier_training(make_project):
    clicks = [event(f"day {day}", at(day), ad=f"day {day}") for day in range(1, 7)]
    installs = [event("prompt", at(2, 13), "day 2"), event("late", at(3), "day 1", at(5))]
    project = load(
        make_project, TWO_LOGS, {"clicks": clicks, "conversions": installs}, training={"late_labels": "naive"}
    )

    def converted(day):
        examples = examples_of(project, "cvr", day)
        assert len(examples) == day
        return sorted(examples.days[examples.labels > 0].tolist())

    assert converted(4) == [march(2)]
    assert converted(5) == [march(1), march(2)]


@pytest.mark.parametrize(
    ("method", "rate", "rows"), [("naive", 0.375, 12_000), ("corrected", 0.5, 12_000), ("matured", 0.5, 6000)]
)
def test_young_clicks_are_corrected_for_the_installs_still_to_come(make_project, method, rate, rows):
    """Half of the clicks convert, evenly over two days; of four days' installs, three quarters have come."""
    random, end = Random(0), at(5, 0)
    clicks = [event(str(number), at(1, random.uniform(0, 96))) for number in range(12_000)]
    delays = {click["id"]: at(1, random.uniform(0, 48)) - at(1, 0) for click in clicks[::2]}
    installs = [event(click["id"], click["time"] + delays[click["id"]], click["id"]) for click in clicks[::2]]
    logged = {"clicks": clicks, "conversions": [install for install in installs if install["time"] < end]}
    settings = {"training": {"late_labels": method}, "attribution": {"conversion_window_days": 2}}
    examples = examples_of(load(make_project, TWO_LOGS, logged, **settings), "cvr", 4)
    assert np.average(examples.labels, weights=examples.weights) == pytest.approx(rate, abs=0.015)
    assert len(examples) == pytest.approx(rows, rel=0.03)


def test_examples_come_from_the_window_and_small_verticals_get_no_model(make_project):
    sizes = {"news": 400, "it's/mail": 400, "weather": 40, "": 40}
    rows = [
        event(f"{site}{n}", at(1 + n % 4), site=site, hit=n // 4 % 2)
        for site, size in sizes.items()
        for n in range(size)
    ]
    logs = {"impressions": with_roles(IN_ROW["impressions"], vertical="site")}
    project = load(make_project, logs, {"impressions": rows}, training={"window_days": 2, "min_examples": 200})
    stored = project.lake.ensure(examples_step(project, "ctr", march(3)))
    assert trainable_verticals(stored, project.settings.training) == ["global", "it's/mail", "news"]
    assert (len(load_examples(project.lake, stored)), len(load_examples(project.lake, stored, "it's/mail"))) == (
        440,
        200,
    )
    assert set(load_examples(project.lake, stored).days.tolist()) == {march(2), march(3)}


def test_a_click_with_no_id_of_any_kind_is_left_out_and_counted(make_project):
    ids = {"both": ("c1", "ann"), "click id": ("c2", ""), "user": ("", "bob"), "neither": ("\\N", "NULL")}
    clicks = [event(click, at(1), user=user, ad=ad) for ad, (click, user) in ids.items()]
    logs = {"clicks": with_roles(TWO_LOGS["clicks"], user="user"), "conversions": with_roles(CONVERSIONS, user="user")}
    rows = {"clicks": clicks, "conversions": [event("i1", at(1, 13), user="bob")]}
    project = load(make_project, logs, rows, training={"late_labels": "naive"})

    examples = examples_of(project, "cvr", 1)
    labels = dict(zip(examples.rows["c_ad"].to_pylist(), examples.labels, strict=True))
    assert labels == {"both": 0, "click id": 0, "user": 1}
    assert project.lake.ensure(examples_step(project, "cvr", march(1))).facts["unmatchable"] == 1
