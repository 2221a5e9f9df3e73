from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from installcast.datasets import load_examples, model_inputs
from installcast.model import load_bundle
from installcast.model.candidate import Penalty
from installcast.release import gates_step, model_record
from installcast.release.promotion import promote_candidate
from installcast.tasks.gate import run_gates
from installcast.tasks.run import prepare, read_files, run
from installcast.tasks.train import ensure_candidate
from installcast.training import refit_model, train_model
from installcast.training.refit import examples_of, refitted_model
from tests.commands.network import command
from tests.release.bad_candidates import GATE_MEANT_FOR, shuffled_labels, spoiled
from tests.release.shop import DAYS, SETTINGS, configure, gate_result, retrain, state, stored_files, write_day


@pytest.mark.parametrize("spoil", GATE_MEANT_FOR, ids=lambda spoil: spoil.__name__)
def test_a_bad_candidate_is_stopped_by_its_gate_and_the_champion_stays(project, spoil):
    champion, _ = retrain(project, 2)
    record = run_gates(project, spoiled(project, ensure_candidate(project, "global", DAYS[3]), spoil, ["ctr"]))
    assert record.outcome == "failed"
    if spoil is shuffled_labels:  # it is about as good as a constant, and that gate must be won
        assert gate_result(record, "constant", "ctr").outcome != "passed"
    else:
        assert GATE_MEANT_FOR[spoil] in [each.gate for each in record.gate_results if each.outcome == "failed"]
        assert GATE_MEANT_FOR[spoil] in record.reason
    assert promote_candidate(project, record)[0] == "kept"
    assert state(project).champion.version == champion.version


def test_shuffled_labels_make_no_first_champion(project):
    record = run_gates(
        project, spoiled(project, ensure_candidate(project, "global", DAYS[3]), shuffled_labels, ["ctr", "cvr"])
    )
    assert (record.outcome, promote_candidate(project, record)[0]) == ("failed", "kept")


def test_a_task_with_nothing_to_learn_does_not_hold_up_the_other(project):
    record = run_gates(
        project, spoiled(project, ensure_candidate(project, "global", DAYS[3]), shuffled_labels, ["cvr"])
    )
    assert promote_candidate(project, record)[0] == "promoted"
    assert list(load_bundle(project.lake, state(project).champion.bundle).models) == ["ctr"]
    assert "CVR gets no model" in record.reason


def test_a_healthy_retrain_is_compared_before_the_refit_and_served_after_it(project):
    first, _ = retrain(project, 2)
    second, decision = retrain(project, 3)
    assert (second.outcome, decision["action"]) == ("passed", "promoted")
    assert {each.outcome for each in second.gate_results if each.gate != "sequential"} == {"passed"}
    assert second.task_results["ctr"].days[-1] == str(DAYS[3])

    gate_rows = load_examples(project.lake, project.lake.manifest("examples/default/ctr", DAYS[3])).gate
    recent = gate_rows.take(np.isin(gate_rows.days.astype(str), second.task_results["ctr"].days))

    def loss(folder):
        scores = load_bundle(project.lake, folder).models["ctr"].predict(recent.rows)
        return -np.mean(np.log(np.where(recent.labels, scores, 1 - scores)))

    assert second.task_results["ctr"].metrics["champion"].log_loss == pytest.approx(loss(first.release.evaluated))
    assert loss(second.release.bundle) < loss(second.release.evaluated)


@pytest.mark.parametrize(
    ("spoil", "finding"),
    [
        (lambda model: replace(model, intercepts=(model.intercepts[0] + 1, model.intercepts[1])), "it expects 1."),
        (lambda model: replace(model, terms=model.terms[1:]), "above the candidate's"),
        (lambda model: replace(model, intercepts=(np.nan, 0)), "not numbers"),
    ],
)
def test_a_sound_candidate_whose_refit_went_wrong_is_not_released(project, monkeypatch, spoil, finding):
    monkeypatch.setattr(gates_step, "refitted_model", lambda *given: spoil(refitted_model(*given)))
    record, decision = retrain(project, 3)
    assert {each.gate for each in record.gate_results if each.outcome == "failed"} == {"refit"}
    assert finding in gate_result(record, "refit", "ctr").reason
    assert (record.accepted, decision["action"]) == (False, "kept")


def test_a_warm_refit_reaches_the_cold_one(project, folder):
    project = configure(folder, features={"clustered": {"ad": 4}})
    examples = load_examples(
        project.lake, examples_of(project.lake, ensure_candidate(project, "global", DAYS[1]), "ctr")
    )
    given = (examples, model_inputs(project), [("ad", "depth")], project.settings.training)
    penalties = [Penalty(l2=(30,) * 6), Penalty(l2=(30,))]
    warm, cold = refit_model(*given, penalties, start=train_model(*given).model), refit_model(*given, penalties)
    assert warm.predict(examples.rows) == pytest.approx(cold.predict(examples.rows), abs=2e-3)


def test_a_rerun_stores_nothing_and_gives_the_same_answer(project):
    retrain(project, 2)
    before, files = retrain(project, 3), stored_files(project)
    assert retrain(project, 3) == before
    assert retrain(project, 2)[1]["action"] == "kept"
    assert stored_files(project) == files


def test_a_thin_task_keeps_its_model_while_the_other_moves_on(project):
    first, decision = retrain(project, 2, "games")
    assert decision["action"] == "promoted"
    assert (first.task_results["cvr"].outcome, first.release.provisional) == ("insufficient", True)
    second, decision = retrain(project, 3, "games")
    assert (second.outcome, decision["action"]) == ("passed", "promoted")
    origins = state(project, "games").champion.origins
    assert (origins["ctr"].version, origins["cvr"].version) == (second.version, first.version)
    for folder in ("bundle", "evaluated"):
        old, new = (load_bundle(project.lake, getattr(each.release, folder)).models for each in (first, second))
        assert old["cvr"].intercepts == new["cvr"].intercepts
        assert old["ctr"].intercepts != new["ctr"].intercepts


def test_a_run_says_which_task_was_left_out(project):
    retrain(project, 2, "games")
    code, output, _ = command("run", project.settings.file)
    fates = {words[1]: words[7:] for line in output.splitlines() if (words := line.split())[:1] == ["games"]}
    assert (code, fates) == (0, {"CTR": ["passed", "promoted"], "CVR": ["insufficient", "left", "out"]})
    assert "games: CTR passed; CVR " in output


def test_thin_evidence_gives_a_provisional_champion_and_never_replaces_one(project, folder):
    project = configure(folder, release={"gates": {"min_positives": 100_000}})
    first, decision = retrain(project, 2)
    assert (first.outcome, decision["action"], state(project).champion.provisional) == (
        "insufficient",
        "promoted",
        True,
    )
    second, decision = retrain(project, 3)
    assert (second.outcome, decision["action"]) == ("insufficient", "kept")


def test_thin_evidence_replaces_a_champion_once_its_days_have_left_the_window(project, folder):
    project = configure(folder, release={"gates": {"min_positives": 100_000}}, training={"window_days": 2})
    assert [retrain(project, number)[1]["action"] for number in (1, 2, 3)] == ["promoted", "kept", "promoted"]
    assert state(project).champion.provisional


@pytest.mark.slow
def test_an_undated_file_in_another_order_cannot_keep_its_champion_for_ever(folder):
    write_day(folder, DAYS[0])
    rows = pd.read_csv(folder / "logs" / f"{DAYS[0]}.csv")
    logs = {"impressions": {"path": "all.csv", "columns": {"user": "who", "clicked": "hit"}}}
    blocking = []
    for written in (rows[:9000], rows, rows[::-1]):
        written.to_csv(folder / "all.csv", index=False)
        project = configure(folder, logs=logs)
        (model,) = run(project)["models"]
        assert model["release"]["action"] == "promoted"
        results = model_record(project, model["version"]).gate_results
        blocking += [each.blocking for each in results if each.gate == "champion"]
    assert blocking == [True, False]


def test_a_champion_is_scored_with_a_field_that_the_candidate_lacks(project, folder):
    retrain(configure(folder, features={"user": ["colour"]}), 2)
    record, decision = retrain(configure(folder), 3)
    assert (gate_result(record, "champion", "ctr").outcome, decision["action"]) == ("failed", "kept")
    # Colour moves the log odds by 0.8, which is worth about 2.7% of the loss.
    assert gate_result(record, "champion", "ctr").value == pytest.approx(0.027, abs=0.012)


@pytest.mark.parametrize("change", [{"split_seed": 1}, {"split": "user"}])
def test_a_candidate_that_differs_only_in_its_split_ties_with_the_champion(project, folder, change):
    first, _ = retrain(project, 3)
    record, _ = retrain(configure(folder, training=change), 3)
    metrics = record.task_results["ctr"].metrics
    assert metrics["champion"] == first.task_results["ctr"].metrics["candidate"] != metrics["candidate"]
    assert gate_result(record, "champion", "ctr").value == pytest.approx(0, abs=1e-9)
    assert record.outcome == "passed"


@pytest.mark.slow
def test_a_better_production_score_warns_or_blocks(project, folder):
    log = SETTINGS["logs"]["impressions"]
    logs = {"impressions": log | {"columns": log["columns"] | {"production_pctr": "true_pctr"}}}
    project = configure(folder, logs=logs, release={"gates": {"production": "block"}})
    read_files(project)
    prepare(project)
    assert retrain(project, 3)[0].outcome == "failed"
    record, decision = retrain(configure(folder, logs=logs), 3)
    assert (gate_result(record, "production", "ctr").outcome, decision["action"]) == ("failed", "promoted")
    assert "warning: CTR production" in record.reason


def test_a_model_that_needs_too_long_a_shortlist_is_refused(project, folder):
    features = {"demand": ["ad", "noise"], "context": ["depth"], "crosses": [["noise", "site"]]}
    slow = {"features": features, "training": {"l2": [3]}, "serving": {"folded_crosses": 0}}
    record, _ = retrain(configure(folder, **slow, release={"gates": {"max_n1_share": 0.01}}), 1)
    assert gate_result(record, "sequential", None).outcome == "failed"
    record, _ = retrain(configure(folder, **slow), 1)
    assert (gate_result(record, "sequential", None).outcome, record.outcome) == ("measured", "passed")
    assert 0.01 < state(project).champion.n1_share == record.n1.share


def test_a_failure_on_a_damaged_file_ends_when_it_is_restored(project):
    file = project.folder / ensure_candidate(project, "global", DAYS[3]).facts["bundle"] / "bundle.json"
    whole = file.read_bytes()
    file.write_bytes(whole[:100])
    assert retrain(project, 3)[0].outcome == "failed"
    file.write_bytes(whole)
    assert retrain(project, 3)[1]["action"] == "promoted"


def test_a_damaged_champion_can_be_replaced(project):
    first, _ = retrain(project, 2)
    (project.folder / first.release.bundle / "ctr.npz").write_bytes(b"")
    assert retrain(project, 3)[1]["action"] == "promoted"
