"""Examples are stored by day, and every window that has a day shares it."""

from dataclasses import replace

import pytest

from installcast.config.loading import overridden
from installcast.datasets import examples_step, load_examples
from tests.attribution.logs import at, event, load, march
from tests.datasets.test_examples import TWO_LOGS

CLICKS = [event(f"{day}-{n}", at(day), ad=f"{day}-{n}") for day in range(1, 7) for n in range(200)]
# A tenth of the clicks convert, up to two days later.
INSTALLS = {f"{day}-{n}": day + n // 10 % 3 for day in range(1, 7) for n in range(0, 200, 10)}


@pytest.fixture
def project(make_project):
    installs = [event(f"i{click}", at(day, 13), click) for click, day in INSTALLS.items() if day <= 6]
    training = {"window_days": 3, "late_labels": "naive"}
    return load(make_project, TWO_LOGS, {"clicks": CLICKS, "conversions": installs}, training=training)


def window(project, day, **training):
    project = replace(project, settings=overridden(project.settings, {"training": training}))
    stored = project.lake.ensure(examples_step(project, "cvr", march(day)))
    examples = load_examples(project.lake, stored)
    assert len({*examples.rows["c_ad"].to_pylist()}) == len(examples)
    return dict(zip(examples.rows["c_ad"].to_pylist(), examples.labels.tolist(), strict=True))


def files(project):
    return {key for key in project.lake.storage.listing("data") if "examples/" in key}


@pytest.mark.parametrize("training", [{}, {"negative_rate": 0.2}, {"max_negatives": 100}])
def test_a_day_adds_only_its_own_files_and_brings_the_late_positives_of_the_window(project, training):
    window(project, 4, **training)
    before = files(project)
    labels = window(project, 5, **training)
    assert sorted(key.split("/")[4] for key in files(project) - before) == [str(march(5))] * 2
    positives = {click for click, day in INSTALLS.items() if day <= 5 and click[0] in "345"}
    assert {click for click, label in labels.items() if label} == positives
    assert {click[0] for click in labels} == {"3", "4", "5"}
    assert len(labels) - len(positives) == pytest.approx(
        110 if training else 600 - len(positives), abs=25 * len(training)
    )


def test_a_window_is_the_same_whichever_sample_its_days_were_stored_with(project):
    few = window(project, 5, max_negatives=100)
    many = window(project, 5, max_negatives=400)
    before = files(project)
    assert few.keys() < many.keys() and len(many) == pytest.approx(440, abs=30)
    assert window(project, 5, max_negatives=100) == few
    assert files(project) == before
    assert len(window(project, 5)) == 600


def test_a_lost_day_is_built_again(project):
    labels, stored = window(project, 5), files(project)
    project.lake.storage.delete(min(stored))
    assert window(project, 5) == labels and files(project) == stored
