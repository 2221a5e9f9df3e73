"""What a store may answer that SeaweedFS cannot be made to, and how many requests a task makes."""

import math

import pytest

from installcast.ingest import find_files
from installcast.lake import Project
from installcast.lake.bucket import Bucket
from installcast.schema.errors import InputError, LostTableError
from installcast.tasks.arrival import take_in
from tests.airflow_dags import tiny
from tests.cluster.test_bucket_workspace import read, step
from tests.ingest.ingesting import CLEAN, events, settings

either_cloud = pytest.mark.parametrize("scheme", ["s3", "gs"])


@pytest.fixture
def project(stub, make_project, monkeypatch):
    monkeypatch.setattr("installcast.lake.bucket._CONFLICT_PAUSES", (0, 0, 0))
    return make_project(settings() | {"workspace": "s3://models/daily"})


@either_cloud
def test_logs_and_a_workspace_in_a_bucket(stub, make_project, scheme):
    stub.objects["logs/a b.csv"] = CLEAN.encode()
    project = make_project(settings(f"{scheme}://models/logs/*.csv") | {"workspace": f"{scheme}://models/daily"})
    assert events(project, "event_id") == ["a", "b", "c"]
    assert not project.lake.storage.create("workspace.json", b"another")
    project.lake.storage.delete("workspace.json")
    assert "daily/workspace.json" not in stub.objects


def test_a_write_that_met_another_is_made_again(stub, project):
    conflicts = [(409, "ConditionalRequestConflict")] * 2
    stub.fault = lambda method, key: method == "PUT" and key.endswith(".parquet") and conflicts and conflicts.pop()
    (key,) = project.lake.ensure(step(rows=b"1")).files["rows"]
    assert not conflicts and f"daily/{key}" in stub.objects


def test_a_conflict_that_lasts_commits_no_manifest(stub, project):
    stub.fault = lambda method, key: method == "PUT" and "/data/" in key and (409, "ConditionalRequestConflict")
    with pytest.raises(ConnectionError, match="keeps reporting a conflict"):
        project.lake.ensure(step(rows=b"1"))
    assert not any("manifests" in key for key in stub.objects)


@pytest.mark.parametrize("code", ["ExpiredToken", "InvalidToken", "TokenRefreshRequired"])
@pytest.mark.parametrize("call", [Bucket.get, Bucket.exists, Bucket.objects, lambda *both: Bucket.create(*both, b"")])
def test_an_expired_token_is_no_outage(stub, code, call):
    stub.fault = lambda method, key: (400, code)
    with pytest.raises(InputError, match=r"access was refused .* may have expired"):
        call(Bucket("s3://models"), "key")
    assert stub.requests.total() == 1


def test_a_slow_upload_is_an_outage(stub):
    stub.fault = lambda method, key: (400, "RequestTimeout")
    with pytest.raises(ConnectionError, match="RequestTimeout"):
        Bucket("s3://models").put("key", b"")


@either_cloud
@pytest.mark.parametrize("stray", ["/x.csv", "b//x.csv", "b//", "b/deep//x.csv", "z//x.csv"])
def test_a_name_with_two_slashes_hides_no_other(stub, make_project, caplog, scheme, stray):
    names = ["0.csv", "a/1.csv", "b/1.csv", "b/deep/1.csv", "c.csv"]
    stub.objects |= {f"logs/{name}": b"x" for name in (*names, stray)}
    project = make_project(settings(f"{scheme}://models{stub.server_port}/logs/**/*.csv"))
    assert [file.name for file in find_files(project.settings, "impressions")] == names
    assert "two slashes in a row" in caplog.text


def test_another_unreadable_name_is_named(stub):
    stub.objects["logs/x\t.csv"] = b"x"
    with pytest.raises(InputError, match=r"'logs/x\\t.csv' has .* a control character, and cannot be read; rename it"):
        Bucket("s3://models/logs").objects()


def test_a_damaged_copy_is_fetched_again_and_a_damaged_object_set_aside(stub, project):
    (key,) = project.lake.ensure(step(rows=b"1")).files["rows"]
    copy = project.lake.storage.local(key)
    copy.write_bytes(b"")
    assert read(project, "rows") == b"1"
    copy.unlink()
    stub.objects[f"daily/{key}"] = b"damaged"
    with pytest.raises(LostTableError):
        read(project, "rows")
    assert stub.objects[f"daily/damaged/{key}"] == b"damaged"
    project.lake.ensure(step(rows=b"1"))
    assert read(project, "rows") == b"1"


def test_a_days_requests_do_not_grow_with_the_days_before(stub, tmp_path, monkeypatch):
    monkeypatch.setattr("installcast.lake.bucket_storage._LISTING_SECONDS", math.inf)
    config, counts = tiny.write_project(tmp_path, days=0, workspace="s3://models").settings.file, []
    for number in range(6):
        tiny.write_day(tmp_path, tiny.day(number), rows=20)
        stub.requests.clear()
        take_in(Project.open(config), "impressions", tiny.day(number), late=True)
        counts.append(stub.requests.total())
    assert counts[5] == counts[2]
