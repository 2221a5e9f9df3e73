import json
from itertools import islice

from installcast.ingest import event_steps, file_steps
from installcast.planner import build
from installcast.planner.daily import review_steps
from tests.commands.network import command, configure, day, manifests, rebuilt, write_day


def printed(*arguments):
    code, output, errors = command(*arguments, "--json")
    assert code == 0, errors
    return json.loads(output)


def test_a_dry_run_builds_nothing_and_lists_what_the_run_then_builds(project, tmp_path):
    file, before = project.settings.file, manifests(project)
    assert printed("run", file, "--dry-run") == {"steps": []}
    configure(tmp_path, training={"late_labels": "naive"})

    steps = {f"{step['kind']}/{step['key']}": step for step in printed("run", file, "--dry-run")["steps"]}
    assert (
        "examples/default/ctr/2024-03-02: its parameters have changed: late_labels"
        in command("run", file, "--dry-run")[1]
    )
    assert rebuilt(project, before) == set()
    printed("run", file)
    built = {
        name
        for name in rebuilt(project, before)
        if not name.startswith(("refitted", "resplit", "gates", "monitoring", "day_examples"))
    }
    assert built == {name for name, step in steps.items() if step["certain"]}
    assert printed("run", file, "--dry-run") == {"steps": []}


def test_a_dry_run_of_a_new_workspace_lists_its_files(tmp_path):
    steps = printed("run", configure(tmp_path, [1]).settings.file, "--dry-run")["steps"]
    assert [(step["kind"], step["reason"]) for step in steps] == [
        ("files/impressions", "it has not been built"),
        ("files/ads", "it has not been built"),
    ]


def test_a_day_that_another_task_reads_during_a_review_waits_for_the_next(project, tmp_path):
    batches = review_steps(project)
    build(project, islice(batches, 2))  # the events, and their checks
    write_day(tmp_path, 3)
    build(project, [file_steps(project, "impressions")])
    build(project, [event_steps(project, "impressions")])
    admitted = [manifest.day for manifest in build(project, batches) if manifest.kind == "admitted/impressions"]
    assert admitted == [day(1), day(2)]


def test_status_says_why_a_model_is_stale(project, tmp_path):
    def reason():
        (model,) = printed("status", project.settings.file)["models"]
        assert (model["vertical"], model["day"]) == ("global", str(day(2)))
        assert model["state"] == ("stale" if model["reason"] else "complete")
        return model["reason"]

    before = manifests(project)
    assert reason() is None
    configure(tmp_path, training={"bins": 4})
    assert reason() == "its parameters have changed: training.bins"
    assert "training.bins" in command("status", project.settings.file)[1]
    configure(tmp_path, release={"gates": {"max_bias": 2}})
    assert reason() is None  # a champion keeps the results that it was released on
    configure(tmp_path, attribution={"click_window_days": 2})
    assert reason().endswith("its parameters have changed: window_days")
    configure(tmp_path)
    write_day(tmp_path, 3)
    assert reason() == "2024-03-03.csv has not been read as it is now"
    assert rebuilt(project, before) == set()
