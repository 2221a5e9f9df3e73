import json
import os
import signal
from datetime import UTC, datetime

import pytest

from installcast.lake import Step
from installcast.model import load_bundle
from installcast.registry import ReleaseLog
from installcast.tasks.clean import clean, retention_days
from installcast.tasks.release import release
from installcast.tasks.run import run
from installcast.tasks.status import status
from tests.commands.network import (
    champion,
    command,
    configure,
    copy_of,
    day,
    log_file,
    manifests,
    promotions,
    rebuilt,
    tables,
    write_day,
)
from tests.faults import victims

SHORT = {"retention_days": 6}
LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC).timestamp()


@pytest.fixture(scope="module")
def nine_days(tmp_path_factory):
    """Days 4 to 9 are retained. Day 1 made a champion, day 2 a model never approved, and day 3 a challenger."""
    folder = tmp_path_factory.mktemp("nine_days")
    for days, promotion in (([1], "automatic"), ([2], "approval"), ([3], "challenger")):
        run(configure(folder, days, release={"promotion": promotion}))
    return configure(folder, range(4, 10), **SHORT)


@pytest.fixture(scope="module")
def caught_up(nine_days, tmp_path_factory):
    project = copy_of(nine_days, tmp_path_factory.mktemp("caught_up"))
    run(project)
    assert [version[:10] for version in promotions(project)] == ["2024-03-01", "2024-03-09"]
    return project


@pytest.fixture
def project(caught_up, tmp_path):
    return copy_of(caught_up, tmp_path)


def files(project):
    return set(project.lake.storage.keys("data"))


def days_with_rows(project, kind):
    return sorted({each.day.day for name, each in manifests(project).items() if name.startswith(kind) and each.files})


def age(*paths):
    for path in paths:
        os.utime(path, (LONG_AGO, LONG_AGO))


@pytest.mark.slow
def test_a_dry_run_removes_nothing_and_says_what_a_real_one_removes(project):
    before, stored = manifests(project), files(project)
    planned = json.loads(command("clean", project.settings.file, "--dry-run", "--json")[1])
    assert (files(project), rebuilt(project, before)) == (stored, set())

    assert clean(project) == planned | {"dry_run": False}
    assert (planned["first_day"], planned["expired"]["files"]) == ("2024-03-04", len(stored - files(project)))
    for kind in ("events/impressions", "admitted/impressions", "attributed/clicks", "aggregates/"):
        assert days_with_rows(project, kind)[:6] == [4, 5, 6, 7, 8, 9]
    assert not [key for key in files(project) if key.endswith("impressions-2024-03-03.parquet")]
    assert days_with_rows(project, "admitted/ads") == [1, 8]  # the first is still in force on day 4
    assert days_with_rows(project, "quality/impressions") == list(range(1, 10))
    assert clean(project)["expired"] == {"files": 0, "bytes": 0}


@pytest.mark.slow
def test_later_runs_rebuild_nothing_and_train_as_if_nothing_had_been_cleaned(project, caught_up, tmp_path_factory):
    clean(project)
    before = manifests(project)
    assert run(project)["served"] and rebuilt(project, before) == set()
    days = status(project)["days"]
    assert {entry["state"] for entry in days} == {"complete"}
    assert [bool(entry["reasons"]) for entry in days] == [True] * 3 + [False] * 6

    uncleaned = copy_of(caught_up, tmp_path_factory.mktemp("uncleaned"))
    for each in (project, uncleaned):
        write_day(each.settings.file.parent, 10)
        run(each)
    assert champion(project) == champion(uncleaned)
    assert champion(project)[0].startswith("2024-03-10")
    assert tables(project).items() <= tables(uncleaned).items()


@pytest.mark.slow
def test_new_settings_and_corrected_files_after_a_clean_leave_cleaned_days_closed(project, tmp_path):
    clean(project)
    write_day(tmp_path, 2, seed=1)
    changed = configure(
        tmp_path,
        attribution={"click_window_days": 0.5},
        synthesized={"click_feedback": {"by": ["user", "site"]}},
        quality={"checks": {"duplicates": {"limit": 0.03}}},
        **SHORT,
    )
    code, output, _ = command("backfill", changed.settings.file, "--from", day(2), "--to", day(4), "--json")
    summary = json.loads(output)
    assert (code, summary["blocked"]) == (0, [])
    assert "It waits for `installcast promote" in summary["models"][0]["gates"]["reason"]  # as the target is new
    assert "`installcast clean` has closed 2 of the 3 days" in summary["notes"][0]
    assert days_with_rows(changed, "admitted/impressions") == [4, 5, 6, 7, 8, 9]


@pytest.mark.slow
def test_a_rollback_after_a_clean_scores_as_one_before_it(project, caught_up, tmp_path_factory):
    def rolled_back(each):
        folder = each.settings.file.parent
        release(each, "rollback", "global", actor="tester", reason="a test")
        assert command("predict", each.settings.file, log_file(folder, 9), "-o", folder / "out.csv")[0] == 0
        return (folder / "out.csv").read_text()

    age(*(project.folder / key for key in files(project)))
    clean(project)
    assert rolled_back(project) == rolled_back(copy_of(caught_up, tmp_path_factory.mktemp("uncleaned")))
    assert {key.split("/")[2][:10] for key in files(project) if key.startswith("data/gates/")} == {
        "2024-03-01",
        "2024-03-09",
    }


@pytest.mark.slow
def test_old_models_in_service_keep_their_bundles_and_snapshots(nine_days, tmp_path):
    """The feature has been switched off, so its last snapshot is an old one, and no newer model is trained."""
    copy_of(nine_days, tmp_path)
    unchanged = {"release": {"promotion": "challenger"}, "training": {"min_examples": 10**6}}
    project = configure(tmp_path, [10], synthesized={"click_feedback": {"by": []}}, **unchanged, **SHORT)
    run(project)
    assert clean(project)["first_day"] == "2024-03-05"
    state = ReleaseLog(project.lake).states()["global"]
    for served in (state.champion, state.challengers["challenger"].release):
        assert served.day < day(4) and load_bundle(project.lake, served.evaluated).models
        for lookup in load_bundle(project.lake, served.bundle).models["ctr"].lookups:
            assert project.lake.paths([lookup.manifest(project.lake)], lookup.table)[0].exists()
    assert days_with_rows(project, "snapshots/") == [4]


@pytest.mark.slow
def test_a_killed_clean_breaks_nothing_and_the_next_finishes_it(project, caught_up, tmp_path_factory):
    whole, points = copy_of(caught_up, tmp_path_factory.mktemp("whole")), []
    for each in (project, whole):
        age(*(each.folder / key for key in files(each)))
    clean(whole)
    while True:
        code, point, _ = victims.finish(
            *victims.start(victims.killed_at_a_new_point, points, "clean", project.settings.file)
        )
        if code != -signal.SIGKILL:
            break
        points.append(point)
        assert {entry["state"] for entry in status(project)["days"]} == {"complete"}
    assert code == 0 and {"wrote manifests/events/", "removed data/attributed/"} <= set(points)
    assert (files(project), manifests(project)) == (files(whole), manifests(whole))


def test_leftovers_go_once_they_are_a_day_old_and_the_users_own_files_never(tmp_path):
    project = configure(tmp_path, workspace=".")

    def build(version):
        step = Step(
            "events/clicks", "2024-03-01", lambda output: output.path("events").write_text("rows"), version=version
        )
        return tmp_path / project.lake.ensure(step).files["events"][0]

    replaced, current = build(1), build(2)
    names = {
        "uncommitted": f"data/events/clicks/2024-03-02/{'a' * 20}/events.parquet",
        "being committed": f"data/events/clicks/2024-03-03/{'b' * 20}/events.parquet",
        "abandoned": "scratch/tmpabcd1234/spill",
        "in use": "scratch/tmpefgh5678/spill",
        "a killed executor's": f"data/parts/{'a' * 32}/0-0.parquet",
        "the user's parts": "data/parts/2024/0-0.parquet",
        "the user's log": "data/events/clicks/2024-03-01.csv",
        "the user's notes": "scratch/ideas/notes.txt",
    }
    paths = {name: tmp_path / path for name, path in names.items()} | {"replaced": replaced, "current": current}
    for name, path in paths.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("12345")
        age(path.parent, *([] if name in ("being committed", "in use") else [path]))

    found = clean(project)
    assert {name for name, path in paths.items() if not path.exists()} == {
        "replaced",
        "uncommitted",
        "abandoned",
        "a killed executor's",
    }
    assert (found["orphaned"], found["scratch"]) == ({"files": 3, "bytes": 15}, {"files": 1, "bytes": 5})


def test_the_period_is_never_shorter_than_what_a_run_reads(tmp_path):
    assert retention_days(configure(tmp_path, retention_days=10)) == 10
    project = configure(tmp_path, retention_days=10, recipes={"long": {"training": {"window_days": 30}}})
    assert retention_days(project) == 33
    assert "retention_days is 10, but a run reads 33" in command("clean", project.settings.file)[1]


@pytest.mark.parametrize("name", ["run", "status", "clean"])
def test_a_workspace_of_a_newer_format_is_left_alone(tmp_path, name):
    project = configure(tmp_path, days=[1])
    (project.folder / "workspace.json").write_text('{"format": 2}')
    code, _, errors = command(name, project.settings.file)
    assert code == 2 and "written by a newer installcast; this one reads up to format 1, so upgrade it" in errors
    assert manifests(project) == {}
