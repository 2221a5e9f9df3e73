"""A task's way from Airflow to the package and back."""

import pkgutil

import pytest

from installcast.tasks.call import TASKS, answer

SETTINGS = {
    "logs": {"clicks": {"path": "clicks.csv", "columns": {"time": "at", "converted": "installed"}}},
    "features": {"demand": ["ad"]},
}


def stand_in(tmp_path, script):
    (tmp_path / "python").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "python").chmod(0o755)
    return tmp_path / "python"


def test_every_named_task_exists():
    assert all(callable(pkgutil.resolve_name(target)) for target in TASKS.values())


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("trian", {}, "no task 'trian'; the nearest valid name is 'train'"),
        ("find_logs", {"day": "5 March"}, "'5 March' is not a day; write it as YYYY-MM-DD"),
    ],
)
def test_a_wrong_call_is_answered_in_one_line(make_project, name, arguments, message):
    config = make_project(SETTINGS).settings.file
    assert answer(config, name, arguments) == {"error": message, "not_ready": False}


def test_bad_input_fails_the_task_without_a_retry(deployed):
    kind, message = deployed(SETTINGS, {"clicks.csv": "at,instaled,ad\n2024-03-05,0,a\n"})(
        "call", "take_in", source="clicks"
    )
    assert kind == "AirflowFailException"
    assert "'instaled'" in message


def test_a_crash_is_left_to_the_retries(deployed, tmp_path):
    ask = deployed(SETTINGS, python=stand_in(tmp_path, "echo 'OSError: disk full' >&2; exit 1"))
    assert ask("call", "attribute") == ("RuntimeError", "attribute crashed with code 1: OSError: disk full")


def test_an_empty_workspace_skips_only_the_tasks_that_allow_it(deployed, tmp_path):
    ask = deployed(SETTINGS, python=stand_in(tmp_path, """echo '{"error": "no day yet", "not_ready": true}'"""))
    assert ask("call", "vet", skip_if_not_ready=True) == ("AirflowSkipException", "no day yet")
    assert ask("call", "vet") == ("AirflowFailException", "no day yet")


def test_a_figure_that_is_not_a_number_becomes_null(deployed, tmp_path):
    ask = deployed(SETTINGS, python=stand_in(tmp_path, """echo '{"result": {"auc": NaN}}'"""))
    assert ask("call", "train") == {"auc": None}


def test_a_crash_of_the_renderer_costs_one_page_and_mixes_up_no_others(deployed, tmp_path):
    echo = 'while read -r request; do case $request in *crash*) exit 1;; esac; echo "$request"; done'
    pages = deployed(SETTINGS, python=stand_in(tmp_path, echo))("render", "first", "crash", "third", "crash")
    assert pages == [
        {"route": "first", "standalone": False},
        "no page",
        {"route": "third", "standalone": False},
        "no page",
    ]


def test_dags_from_older_settings_are_refused(make_project):
    changes = {"synthesized": {"click_feedback": {"by": ["ad"]}}, "crosses": {"methods": ["gbdt", "mlp"]}}
    config = make_project(SETTINGS | changes).settings.file
    deployed = {"sources": ["clicks"], "features": ["click_feedback"], "methods": ["mlp", "gbdt"]}
    assert answer(config, "review", {"deployed": deployed}) == {"result": {"blocked": [], "newest": None}}
    refusal = answer(config, "review", {"deployed": deployed | {"features": []}})
    assert "the features have changed (click_feedback)" in refusal["error"]
