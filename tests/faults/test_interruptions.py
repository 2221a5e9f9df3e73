"""Each fault strikes the second day's run, and a run after it must end as an undisturbed one does."""

import shutil
import signal

import pytest

from installcast.lake import Project
from installcast.planner.models import ready_day
from installcast.tasks.run import prepare, read_files, run
from installcast.tasks.status import status
from installcast.tasks.train import ensure_examples
from tests.commands.network import (
    champion,
    command,
    configure,
    copy_of,
    log_file,
    manifests,
    promotions,
    rebuilt,
    tables,
    write_day,
)
from tests.faults import victims

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def second_morning(tmp_path_factory):
    folder = tmp_path_factory.mktemp("morning")
    write_day(folder, 1, rows=6000)
    project = configure(folder)
    run(project)
    write_day(folder, 2, rows=6000)
    return project


@pytest.fixture(scope="module")
def undisturbed(second_morning, tmp_path_factory):
    project = copy_of(second_morning, tmp_path_factory.mktemp("undisturbed"))
    run(project)
    assert len(promotions(project)) == 2
    return project


@pytest.fixture
def project(second_morning, tmp_path):
    return copy_of(second_morning, tmp_path)


def assert_whole(project, *champions):
    for manifest in manifests(project).values():
        for path in (path for table in manifest.files for path in project.lake.paths([manifest], table)):
            content = path.read_bytes()
            assert content.endswith(b"PAR1") if path.suffix == ".parquet" else content
    assert champion(project) in champions


def assert_ends_alike(project, undisturbed):
    assert run(project)["served"]
    assert tables(project) == tables(undisturbed)
    assert manifests(project).keys() == manifests(undisturbed).keys()
    assert (champion(project), promotions(project)) == (champion(undisturbed), promotions(undisturbed))


def test_a_run_killed_after_each_kind_of_write_loses_nothing(project, undisturbed):
    champions, points = (champion(project), champion(undisturbed)), []
    while True:
        code, point, _ = victims.finish(
            *victims.start(victims.killed_at_a_new_point, points, "run", project.settings.file)
        )
        if code != -signal.SIGKILL:
            break
        points.append(point)
        assert_whole(project, *champions)
        assert status(project)["days"][0]["state"] == "complete"
    assert code == 0
    assert {"wrote data/files/", "wrote data/gates/bundle/ctr.npz", "wrote releases/.json/"} <= set(points)
    assert len(points) > 25
    assert_ends_alike(project, undisturbed)


@pytest.mark.parametrize(
    "faults",
    [
        [(victims.files_limited_to, size) for size in (10, 5000, 60_000)],
        [(victims.disk_full_at, part) for part in ("manifests/attributed", "bundle/cvr.npz", "releases/")],
    ],
    ids=["in a write", "at a commit"],
)
def test_a_full_disk_is_named_and_loses_nothing(project, undisturbed, faults):
    before = champion(project)
    for fault, setting in faults:
        code, output, errors = victims.finish(*victims.start(fault, setting, "run", project.settings.file, "--json"))
        assert (code, output) == (1, "")
        assert errors.splitlines()[-1].startswith("error: the disk is full; nothing stored was harmed"), errors
        assert "Traceback" not in errors
        assert_whole(project, before)
        assert list((project.folder / "scratch").iterdir()) == []
    assert_ends_alike(project, undisturbed)


def test_two_runs_at_once_both_succeed_and_promote_once(project, undisturbed):
    barrier = victims.new_barrier(2)
    twins = [victims.start(victims.meeting, barrier, "run", project.settings.file) for _ in range(2)]
    results = [victims.finish(*twin) for twin in twins]
    assert [code for code, _, _ in results] == [0, 0], results
    before = manifests(project)
    assert_ends_alike(project, undisturbed)
    assert rebuilt(project, before) == set()


def test_a_moved_workspace_serves_and_is_still_fresh(undisturbed, tmp_path):
    def scores(folder):
        assert command("predict", folder / "installcast.yaml", log_file(folder, 2), "-o", folder / "out.csv")[0] == 0
        return (folder / "out.csv").read_text()

    home, away = undisturbed.settings.file.parent, tmp_path / "it's moved [old] *é"
    expected, before = scores(home), manifests(undisturbed)
    shutil.move(home, away)
    try:
        moved = Project.open(away / "installcast.yaml")
        assert scores(away) == expected
        assert run(moved)["served"] and rebuilt(moved, before) == set()
        assert [file for file in away.rglob("*") if file.is_file() and bytes(home) in file.read_bytes()] == []
        third = copy_of(moved, tmp_path / "it's copied [old] *é")
        write_day(third.settings.file.parent, 3, rows=6000)
        assert run(third)["models"][0]["day"] == "2024-03-03"
    finally:
        shutil.move(away, home)


@pytest.mark.parametrize(("kind", "table"), [("events/impressions", "events"), ("examples/default/ctr", "examples")])
def test_a_table_with_a_flipped_bit_is_made_anew_and_changes_no_weight(project, undisturbed, kind, table):
    read_files(project)
    prepare(project)
    if table == "examples":
        ensure_examples(project, ready_day(project))
    (path, *_) = project.lake.paths([project.lake.as_of(kind)], table)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert_ends_alike(project, undisturbed)
    assert (project.folder / "damaged" / path.relative_to(project.folder)).read_bytes() == content
