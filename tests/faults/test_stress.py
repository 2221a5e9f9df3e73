"""Lost and damaged parts, wide and long files, too little memory, and a workspace that may only be read."""

import errno
import json
import os
from datetime import timedelta

import pytest

from installcast.ingest import file_steps, read_rows
from installcast.lake import ADMITTED, EVENTS, Step
from installcast.model import Field
from installcast.quality.overrides import exclude
from installcast.schema.errors import InputError, InstallcastError, LostTableError
from installcast.tasks.check import review
from installcast.tasks.clean import clean
from installcast.tasks.run import prepare, read_files
from tests.airflow_dags import tiny
from tests.commands.network import command
from tests.ingest.ingesting import HEADER, ROWS, events, ingest, log, row, settings

WIDE = "\n".join(
    f"{line},{','.join(f'{cell}{number}' for number in range(300))}"
    for line, cell in zip([HEADER, *ROWS], "xabc", strict=True)
)


def reasons(project, number):
    return ADMITTED.result(project.lake.manifest("admitted/impressions", tiny.day(number))).reasons


@pytest.mark.parametrize("stream", ["impressions", "clicks"])
def test_a_damaged_part_whose_log_is_gone_blocks_its_day_until_the_log_is_back(tmp_path, stream):
    project = tiny.write_project(tmp_path, days=2)
    read_files(project)
    (tmp_path / "logs" / f"{tiny.day(1)}.csv").unlink()
    (part,) = project.folder.rglob(f"{stream}-{tiny.day(1)}.parquet")
    part.write_bytes(part.read_bytes().replace(b"PAR1\x15", b"PAR1\x14"))
    with pytest.raises(LostTableError):
        prepare(project)
    read_files(project)
    prepare(project)
    assert reasons(project, 0) == []
    assert (
        "its stored copy is lost or was damaged; the file itself is gone too, so put it back" in reasons(project, 1)[0]
    )

    tiny.write_day(tmp_path, tiny.day(1))
    read_files(project)
    assert review(project)["blocked"] == []
    assert EVENTS.result(project.lake.manifest("events/impressions", tiny.day(1))).rows == tiny.ROWS_A_DAY


def test_clean_removes_what_was_set_aside_long_ago(make_project):
    project = make_project(settings())
    for name in ("new", "old"):
        project.lake.storage.create(f"damaged/data/files/{name}", b"rows")
    os.utime(project.folder / "damaged/data/files/old", (0, 0))
    assert clean(project)["orphaned"] == {"files": 1, "bytes": 4}
    assert project.lake.storage.keys("damaged") == ["damaged/data/files/new"]


def test_a_wide_file_is_read_again_when_a_column_that_was_left_out_is_named(make_project):
    project = make_project(settings(), {"log.csv": WIDE})
    assert events(project, "c_x99", "c_x100", "c_price")[0] == ("a99", None, "1.5")
    project = make_project(settings() | {"features": {"demand": ["ad", "price", "x250"], "numeric": ["price"]}})
    assert events(project, "c_x250") == ["a250", "b250", "c250"]
    for project in (project, make_project(settings())):  # noqa: B020
        assert all(map(project.lake.fresh, file_steps(project, "impressions")))


def test_wide_json_lines_give_the_columns_that_are_kept(make_project):
    unused = {f"b{number:03d}": number for number in range(300)}
    line = {"id": "a", "time": 1772438400, "user": "u", "ad": [7], "price": 2, "clicked": 1, "": 0, **unused}
    project = make_project(settings("log.jsonl"), {"log.jsonl": json.dumps(line)})
    assert events(project, "user_id", "c_ad", "c_price", "c_b099", "c_b100") == [("u", "[7]", "2", "99", None)]


def test_a_wide_file_keeps_what_sql_features_and_exclusions_name(make_project):
    project = make_project(settings(), {"log.csv": f"{HEADER},x299\n{row()},b299\n"})
    day = ingest(project)["impressions"]["2026-03-02"].day
    exclude(project, day, day, "x299 = 'b299'", actor="a test", reason="bots")
    given = settings() | {"synthesized": {"sql": {"own": {"file": "own.sql"}}}}
    project = make_project(given, {"log.csv": WIDE, "own.sql": 'SELECT user_id, max("X298") AS top FROM impressions'})
    assert events(project, "c_x299", "c_x298", "c_x297")[0] == ("a299", "a298", None)


def test_a_wide_file_to_score_keeps_the_columns_of_the_models(make_project, tmp_path):
    project, field = make_project(settings(), {"in.csv": WIDE}), Field(name="x200", column="c_x200", side="other")
    with project.duckdb() as engine:
        read_rows(project, engine, tmp_path / "in.csv", "given", [field], also=["X201"])
        assert {"c_x200", "c_x201", "c_x202"} & set(engine.columns("given")) == {"c_x200", "c_x201"}


def test_a_file_of_401_days_is_refused(make_project):
    rows = [row(number, f"{tiny.day(0) + timedelta(days=number)} 08:00:00") for number in range(401)]
    with pytest.raises(InputError, match="from 2019-05-01 to 2020-06-04, past the limit of 400 days"):
        ingest(make_project(settings(), {"log.csv": log(*rows)}))


def test_a_query_that_runs_out_of_memory_names_the_setting(make_project):
    project = make_project(settings() | {"memory_gb": 1})
    with pytest.raises(InputError, match=r"memory_gb: a query ran out .* raise it from 1"), project.duckdb() as engine:
        engine.connection.execute("SET memory_limit = '8MB'")
        engine.query("SELECT list(range) FROM range(10000000)")


def test_a_fit_that_runs_out_of_memory_names_the_settings(make_project):
    with pytest.raises(InstallcastError, match=r"candidate/all: .* out of memory.* `training.max_negatives`"):
        make_project(settings()).lake.ensure(Step("candidate", "all", lambda output: bytearray(1 << 60)))


@pytest.mark.parametrize("arguments", [["status"], ["run", "--dry-run"], ["check"]])
def test_a_read_only_copy_can_be_asked_about(tmp_path, monkeypatch, arguments):
    def read_only(write):
        def guarded(*paths, **options):
            if any(str(path).startswith(str(tmp_path)) for path in paths):
                raise OSError(errno.EROFS, os.strerror(errno.EROFS))
            return write(*paths, **options)

        return guarded

    project = tiny.write_project(tmp_path, days=1)
    read_files(project)
    (tmp_path / "logs" / f"{tiny.day(0)}.csv").touch()  # as copying does
    before = {file: file.stat().st_mtime_ns for file in project.folder.rglob("*")}
    for name in ("mkdir", "link", "replace"):  # root may write anywhere
        monkeypatch.setattr(os, name, read_only(getattr(os, name)))
    code, _, errors = command(*arguments, project.settings.file)
    assert code == 0, errors
    assert {file: file.stat().st_mtime_ns for file in project.folder.rglob("*")} == before
