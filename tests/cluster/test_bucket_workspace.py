"""A workspace and logs on an S3-compatible server, and on Azure's emulator."""

import math
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from pydantic import BaseModel

from installcast.ingest.locations import find_files
from installcast.lake import Journal, Project, Step
from installcast.lake.bucket import Bucket
from installcast.registry import ReleaseLog
from installcast.schema.errors import DamagedError, InputError
from installcast.tasks.ingest import ingest
from tests.airflow_dags import tiny

pytestmark = pytest.mark.slow


class Count(BaseModel):
    value: int
    writer: int


@pytest.fixture(params=["s3", "az"])
def address(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def machine(address, tmp_path):
    """Open the one workspace from a folder that no other machine sees."""

    def open_from(name, **changes):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "installcast.yaml").write_text(
            yaml.safe_dump(tiny.SETTINGS | {"workspace": address} | changes)
        )
        return Project.open(tmp_path / name / "installcast.yaml")

    return open_from


def step(**tables):
    def build(output):
        for table, content in tables.items():
            pq.write_table(pa.table({"content": [content]}), output.path(table))

    return Step("numbers", "2020-01-01", build)


def read(project, table):
    (path,) = project.lake.paths([project.lake.manifest("numbers", "2020-01-01")], table)
    return pq.read_table(path, partitioning=None)["content"][0].as_py()


@pytest.mark.parametrize("megabytes", [0, 40], ids=["in one request", "in parts"])
def test_one_machine_reads_what_another_published(machine, megabytes):
    content = b"x" + os.urandom(megabytes << 20)
    published = machine("first").lake.ensure(step(rows=content))
    second = machine("second")
    assert second.lake.ensure(step(rows=b"is never built")) == published
    assert read(second, "rows") == content
    (key,) = published.files["rows"]
    assert not second.lake.storage.upload(key, second.lake.storage.local(key))
    assert {name: size for name, (size, _) in second.lake.storage.listing("data").items()} == {
        key: second.lake.storage.local(key).stat().st_size
    }


def test_an_outage_between_two_files_publishes_nothing(machine, monkeypatch):
    first, second, create = machine("first"), machine("second"), Bucket.create

    def failing(bucket, key, content):
        if key.endswith("right.parquet"):
            raise ConnectionError
        return create(bucket, key, content)

    with monkeypatch.context() as outage, pytest.raises(ConnectionError):
        outage.setattr(Bucket, "create", failing)
        first.lake.ensure(step(left=b"1", right=b"2"))
    assert len(second.lake.storage.keys("data")) == 1
    assert second.lake.keys("numbers") == []
    second.lake.ensure(step(left=b"1", right=b"2"))
    assert (read(machine("first"), "left"), read(machine("first"), "right")) == (b"1", b"2")


def test_an_old_listing_costs_no_entry_and_hides_nothing_behind_a_release(machine, monkeypatch):
    monkeypatch.setattr("installcast.lake.bucket_storage._LISTING_SECONDS", math.inf)
    writer, twin, reader = machine("writer"), machine("twin"), machine("reader")
    assert [project.lake.manifest("numbers", "2020-01-01") for project in (twin, reader)] == [None, None]
    published = writer.lake.ensure(step(rows=b"1"))
    assert twin.lake.ensure(step(rows=b"1")) == published
    assert twin.lake.versions("numbers", "2020-01-01") == [published]
    assert reader.lake.manifest("numbers", "2020-01-01") is None
    ReleaseLog(reader.lake).latest()
    assert reader.lake.manifest("numbers", "2020-01-01") == published


@pytest.mark.parametrize("prefix", ["releases", "manifests/counts/all"])
def test_racing_machines_lose_no_entry(machine, prefix):
    journals = [Journal(machine(f"machine{number}").lake.storage, prefix, Count) for number in range(4)]

    def count(writer):
        for _ in range(10):
            journals[writer].append(lambda latest: Count(value=latest.value + 1 if latest else 1, writer=writer))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(4)))
    entries = Journal(machine("reader").lake.storage, prefix, Count).entries()
    assert [entry.value for entry in entries] == list(range(1, 41))
    assert sorted(entry.writer for entry in entries) == sorted([0, 1, 2, 3] * 10)


def test_a_write_whose_answer_was_lost_is_made_once(machine, monkeypatch):
    journal, create = Journal(machine("first").lake.storage, "counts", Count), Bucket.create
    answers = iter([False, True])
    monkeypatch.setattr(Bucket, "create", lambda *arguments: create(*arguments) and next(answers))
    journal.append(lambda latest: Count(value=latest.value + 1 if latest else 1, writer=0))
    assert [entry.value for entry in journal.entries()] == [1]


def test_copies_are_dropped_when_unused_and_fetched_again(machine):
    project = machine("first")
    manifest = project.lake.ensure(step(old=b"1", new=b"2"))
    (old,), (new,) = project.lake.paths([manifest], "old"), project.lake.paths([manifest], "new")
    for copy in (old, new):
        os.utime(copy, (time.time() - 8 * 86400,) * 2)
    read(project, "new")
    project = machine("first")
    assert (old.exists(), new.exists()) == (False, True)
    assert read(project, "old") == b"1"


def test_a_lost_file_is_named_by_its_address(machine, address):
    project = machine("first")
    (key,) = project.lake.ensure(step(rows=b"1")).files["rows"]
    project.lake.storage.delete(key)
    with pytest.raises(DamagedError, match=f"{address}/{key} is missing"):
        read(project, "rows")
    assert project.lake.fresh(step(rows=b"1")) is None


def test_two_workspaces_share_no_copies(machine, address):
    for name in ("a", "b"):
        project = machine("first", workspace=f"{address}/{name}/")
        project.lake.ensure(step(rows=name.encode()))
        assert read(project, "rows") == name.encode()


def test_logs_in_a_bucket(machine, address, tmp_path):
    folder = f"{address}/raw logs [é] 100%"
    logs = Bucket(folder)
    tiny.write_day(tmp_path, tiny.day(0))
    content = (tmp_path / "logs" / f"{tiny.day(0)}.csv").read_bytes()
    wanted = f"dt={tiny.day(0)}/part #1 [é] 5%.csv"
    for name, body in {wanted: content, f"dt={tiny.day(0)}/.upload": b"i", f"dt={tiny.day(0)}/_SUCCESS": b""}.items():
        logs.put(name, body)
    log = tiny.SETTINGS["logs"]["impressions"] | {"path": folder + "/dt={day}/*"}
    project = machine("first", workspace=f"{address}/workspace", logs={"impressions": log})
    assert [(file.name, file.day) for file in find_files(project.settings, "impressions")] == [(wanted, tiny.day(0))]

    def rows_read():
        ingest(project, "impressions")
        return [project.lake.manifest("files/impressions", key).facts for key in project.lake.keys("files/impressions")]

    (whole,) = rows_read()
    logs.put(wanted, b"".join(content.splitlines(keepends=True)[:101]))
    (corrected,) = rows_read()
    counts = [facts["parts"]["impressions"][str(tiny.day(0))]["rows"] for facts in (whole, corrected)]
    assert counts == [tiny.ROWS_A_DAY, 100]


def test_a_missing_bucket_is_named(machine, address):
    absent = f"{address[:2]}://absent"
    with pytest.raises(InputError, match=f"{absent}/models: there is no (bucket|container) 'absent'"):
        machine("first", workspace=f"{absent}/models")
    log = tiny.SETTINGS["logs"]["impressions"] | {"path": absent + "/{day}.csv"}
    with pytest.raises(InputError, match=r"there is no (bucket|container) 'absent'"):
        ingest(machine("first", logs={"impressions": log}), "impressions")


@pytest.mark.parametrize(
    ("address", "variable", "code"),
    [
        ("s3", "AWS_ACCESS_KEY_ID", "InvalidAccessKeyId"),
        ("s3", "AWS_SECRET_ACCESS_KEY", "SignatureDoesNotMatch"),
        ("az", "AZURE_STORAGE_ACCOUNT_KEY", "AuthorizationFailure"),
    ],
    indirect=["address"],
)
def test_wrong_credentials_are_named(machine, monkeypatch, variable, code):
    monkeypatch.setenv(variable, "mistyped")
    with pytest.raises(InputError, match=rf"access was refused \({code}\); check the \w+\* credentials"):
        machine("first")
