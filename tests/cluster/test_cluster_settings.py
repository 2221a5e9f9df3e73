"""What a user is told when S3 or Spark is asked for and cannot be had."""

import sys

import pytest

from installcast.schema.errors import InputError
from tests.airflow_dags.tiny import SETTINGS
from tests.cluster.services import HOST

pytestmark = pytest.mark.usefixtures("stub")


@pytest.fixture
def no_client(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for client in ("S3Store", "GCSStore", "AzureStore"):
        monkeypatch.setattr(f"obstore.store.{client}", lambda *_, **__: pytest.fail("a client was made"))


@pytest.mark.parametrize(("scheme", "header"), [("s3", "If-None-Match"), ("gs", "x-goog-if-generation-match")])
def test_a_store_without_conditional_writes_is_refused(make_project, stub, scheme, header):
    stub.conditional = False
    with pytest.raises(InputError, match=f"{scheme}://models/daily: this store ignores {header}"):
        make_project(SETTINGS | {"workspace": f"{scheme}://models/daily"})


@pytest.mark.parametrize(
    ("scheme", "advice"),
    [("s3", "AWS_ACCESS_KEY_ID"), ("gs", "GOOGLE_APPLICATION_CREDENTIALS"), ("az", "AZURE_STORAGE_ACCOUNT_NAME")],
)
def test_without_credentials_no_client_is_made(make_project, monkeypatch, no_client, scheme, advice):
    for name in ("AWS_ACCESS_KEY_ID", "GOOGLE_SERVICE_ACCOUNT_KEY"):
        monkeypatch.delenv(name)
    with pytest.raises(InputError, match=f"{scheme}://models: no credentials for .*; set {advice}"):
        make_project(SETTINGS | {"workspace": f"{scheme}://models"})


def test_an_endpoint_needs_its_scheme(make_project, monkeypatch, no_client):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{HOST}:9000")
    with pytest.raises(InputError, match="write it as https://HOST:PORT"):
        make_project(SETTINGS | {"workspace": "s3://models"})


@pytest.mark.parametrize("address", ["s3://", "s3:///daily", "s3://models//daily", "s3://models/../x", "hdfs://models"])
def test_a_malformed_address_makes_no_folder(make_project, tmp_path, address):
    with pytest.raises(InputError, match="s3://"):
        make_project(SETTINGS | {"workspace": address})
    assert [path.name for path in tmp_path.iterdir()] == ["installcast.yaml"]


def test_spark_is_an_extra(make_project, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    project = make_project(SETTINGS | {"engine": "spark"})
    with pytest.raises(InputError, match=r"engine: Spark is not installed.*\[spark\]"), project.engine():
        pass
