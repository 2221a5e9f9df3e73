"""A day's candidate and refit start from the day before's: when they do, and that nothing else changes for it."""

from dataclasses import replace

import numpy as np
import pytest

from installcast.config.loading import overridden
from installcast.config.modelling import Training
from installcast.datasets import GATE, TRAIN, load_examples
from installcast.metrics import log_loss
from installcast.model import load_bundle
from installcast.model.candidate import CANDIDATES
from installcast.planner import build
from installcast.planner.models import refit_steps
from installcast.planner.pending import plan
from installcast.release.records import GATES, version_of
from installcast.tasks.clean import clean
from installcast.tasks.gate import run_gates
from installcast.tasks.run import prepare, read_files
from installcast.tasks.train import ensure_candidate
from installcast.training import train_model
from installcast.training.joint import train_from
from installcast.training.refit import examples_of, refitted_model
from installcast.training.starts import start_of
from tests.commands.network import configure, copy_of, day, true_ctr
from tests.model.test_bundle import store
from tests.training.test_joint import INPUTS, names, tastes  # noqa: F401

LOG = {"path": "logs/{day}.csv", "columns": {"time": "time", "user": "user", "ad": "ad", "clicked": "clicked"}}
JOINT = {"l2": None, "max_rank": 0, "warm_start_days": 14}


@pytest.fixture(scope="module")
def _third_day(tmp_path_factory):
    changes = {"logs": {"impressions": LOG}, "synthesized": {"click_feedback": {"by": []}}, "training": JOINT}
    project = configure(tmp_path_factory.mktemp("warm"), range(1, 6), **changes)
    read_files(project)
    prepare(project)
    run_gates(project, candidate_of(project, 3))
    return project


@pytest.fixture
def project(_third_day, tmp_path):
    return copy_of(_third_day, tmp_path)


def candidate_of(project, number, **training):
    project = replace(project, settings=overridden(project.settings, {"training": training}))
    return ensure_candidate(project, "global", day(number))


def start_choice(candidate):
    return next((each for each in CANDIDATES.result(candidate).tasks["ctr"].choices if each.part == "warm start"), None)


def weights(project, candidate):
    model = load_bundle(project.lake, CANDIDATES.result(candidate).bundle).models["ctr"]
    return np.concatenate([table.weights for table in model.tables]).tolist()


def test_a_fit_from_a_stored_start_with_other_codes_is_as_good_as_one_from_nothing(tastes, tmp_path):  # noqa: F811
    earlier = train_model(tastes.take(slice(2000, None)), INPUTS, [], Training())
    earlier = replace(earlier, model=load_bundle(*store(earlier.model, tmp_path)).models["ctr"])
    warm, cold = train_from(tastes, INPUTS, Training(), earlier), train_model(tastes, INPUTS, [], Training())
    truth = tastes.gate.rows["truth"].to_numpy()
    before, after, best = (log_loss(truth, each.model.predict(tastes.gate.rows)) for each in (earlier, warm, cold))
    assert names(warm.model) == names(earlier.model) and warm.penalties.rank >= 2
    assert after < before and after < 1.002 * best

    flipped = replace(tastes, labels=np.where(tastes.part == GATE, 1 - tastes.labels, tastes.labels))
    again = train_from(flipped, INPUTS, Training(), earlier)
    assert again.model.margins(tastes.rows).tolist() == warm.model.margins(tastes.rows).tolist()


def test_a_start_from_wrong_labels_is_outgrown(tastes):  # noqa: F811
    training = Training(max_rank=0, all_pairs_up_to=0, history=False)
    lost = (tastes.part == TRAIN) & (tastes.rows["site"].to_numpy() == "0")
    spoilt = train_model(replace(tastes, labels=tastes.labels * ~lost), INPUTS, [], training)
    warm, cold = train_from(tastes, INPUTS, training, spoilt), train_model(tastes, INPUTS, [], training)
    losses = [log_loss(tastes.gate.labels, each.model.predict(tastes.gate.rows)) for each in (spoilt, warm, cold)]
    assert losses[0] > 1.2 * losses[2] and losses[1] < 1.001 * losses[2]


@pytest.mark.slow
def test_the_candidate_and_the_refit_each_start_from_their_own_like_and_a_rerun_repeats_them(project):
    candidate = candidate_of(project, 4)
    (refit,) = build(project, refit_steps(project, candidate))
    assert start_choice(candidate).kept
    assert [start_of(project.lake, each).name for each in (candidate, refit)] == [
        "candidate/default/global/2024-03-03",
        "refitted/default/ctr/2024-03-03",
    ]
    release = run_gates(project, candidate).release
    assert load_bundle(project.lake, release.bundle).models["ctr"].start is None

    before = weights(project, candidate)
    candidate_of(project, 3, bins=4)  # the start is replaced
    stale = {each.step.kind.partition("/")[0] for each in plan(project, day(4)) if each.reason}
    assert stale.isdisjoint({"candidate", "refitted", "gates"})
    project.lake.storage.delete(candidate.files["bundle"][0])
    assert candidate_of(project, 4).digest == candidate.digest and weights(project, candidate) == before


@pytest.mark.slow
def test_filling_in_an_earlier_day_or_cleaning_the_start_leaves_a_later_model_fresh(project):
    later = candidate_of(project, 5)
    candidate_of(project, 4)
    assert start_of(project.lake, later).day == day(3) and candidate_of(project, 5) == later
    close = {"cleaned": True, "files": {}}
    project.lake.amend(later.kind, str(day(3)), lambda manifest: manifest.model_copy(update=close))
    clean(project)
    assert candidate_of(project, 5) == later


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["failed", "damaged", "settings"])
def test_a_failed_or_damaged_model_or_one_of_other_settings_is_no_start(project, fault):
    earlier = candidate_of(project, 3)
    if fault == "failed":
        failed = {"facts": project.lake.manifest(GATES.path(), version_of(earlier)).facts | {"outcome": "failed"}}
        project.lake.amend(GATES.path(), version_of(earlier), lambda manifest: manifest.model_copy(update=failed))
    if fault == "damaged":
        project.lake.paths([earlier], "bundle")[0].write_text("{}")
    assert start_of(project.lake, candidate_of(project, 4, **{"bins": 4} if fault == "settings" else {})) is None


@pytest.mark.slow
def test_terms_are_chosen_again_when_they_are_due_or_the_rows_have_grown(project):
    first, grown, warm, due = (candidate_of(project, number, warm_start_days=2) for number in (2, 3, 4, 5))
    assert start_choice(first) is None and start_choice(warm).kept
    assert start_choice(grown).summary.startswith("left out: the terms were chosen on 4,000 rows")
    assert start_choice(due).summary == "left out: the terms of 2024-03-03 are due to be chosen again"


@pytest.mark.slow
def test_a_model_that_learnt_from_rows_which_are_now_held_out_is_no_start(project):
    earlier = candidate_of(project, 3)
    facts = CANDIDATES.result(earlier).model_dump(mode="json")
    facts["tasks"]["ctr"]["split"]["held_out_from"] = "2024-03-04T18:00:00"
    project.lake.amend(earlier.kind, earlier.key, lambda manifest: manifest.model_copy(update={"facts": facts}))
    assert "now held out" in start_choice(candidate_of(project, 4)).reason


@pytest.mark.slow
def test_a_vertical_with_sampled_negatives_starts_from_its_own_correction_and_stays_calibrated(tmp_path):
    log = LOG | {"columns": LOG["columns"] | {"vertical": "site"}}
    changes = {"logs": {"impressions": log}, "synthesized": {"click_feedback": {"by": []}}}
    project = configure(tmp_path, range(1, 5), training=JOINT | {"negative_rate": 0.7}, **changes)
    read_files(project)
    prepare(project)
    for number in (3, 4):
        candidate = ensure_candidate(project, "mail", day(number))
        *_, refit = build(project, refit_steps(project, candidate))
    assert start_choice(candidate).kept and start_of(project.lake, refit).name == "refitted/default/ctr-mail/2024-03-03"
    rows = load_examples(project.lake, examples_of(project.lake, candidate, "ctr"), "mail").rows
    truth = true_ctr(np.array(rows["c_ad"].to_pylist(), int))
    assert np.abs(refitted_model(project.lake, candidate, "ctr").predict(rows) - truth).mean() < 0.025


def test_terms_are_chosen_again_before_their_rows_have_left_a_short_window():
    assert [Training(window_days=days).warm_start_days for days in (7, 28, 90)] == [3, 14, 14]
