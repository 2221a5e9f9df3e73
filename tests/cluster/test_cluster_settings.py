"""What a user is told when S3 or Spark is asked for and cannot be had."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from installcast.schema.errors import InputError
from tests.airflow_dags.tiny import SETTINGS
from tests.cluster.services import HOST, s3_environment, use_only


class CarelessStore(BaseHTTPRequestHandler):
    """Holds nothing, and says yes to every write."""

    def do_GET(self):
        self.answer(404)

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(200)

    def answer(self, status):
        self.send_response(status)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.fixture(autouse=True)
def careless_store(monkeypatch):
    with ThreadingHTTPServer((HOST, 0), CarelessStore) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        use_only(s3_environment(server.server_port), monkeypatch)
        yield
        server.shutdown()


def test_a_store_without_conditional_writes_is_refused(make_project):
    with pytest.raises(InputError, match="s3://models/daily: this store ignores If-None-Match"):
        make_project(SETTINGS | {"workspace": "s3://models/daily"})


def test_without_credentials_no_client_is_made(make_project, monkeypatch):
    monkeypatch.setattr("installcast.lake.bucket.S3Store", lambda *_, **__: pytest.fail("a client was made"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(InputError, match="s3://models: no credentials for S3; set AWS_ACCESS_KEY_ID"):
        make_project(SETTINGS | {"workspace": "s3://models"})


def test_an_endpoint_needs_its_scheme(make_project, monkeypatch):
    monkeypatch.setattr("installcast.lake.bucket.S3Store", lambda *_, **__: pytest.fail("a client was made"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{HOST}:9000")
    with pytest.raises(InputError, match="write it as https://HOST:PORT"):
        make_project(SETTINGS | {"workspace": "s3://models"})


@pytest.mark.parametrize("address", ["s3://", "s3:///daily", "s3://models//daily", "s3://models/../x", "gs://models"])
def test_a_malformed_address_makes_no_folder(make_project, tmp_path, address):
    with pytest.raises(InputError, match="s3://"):
        make_project(SETTINGS | {"workspace": address})
    assert [path.name for path in tmp_path.iterdir()] == ["installcast.yaml"]


def test_spark_is_an_extra(make_project, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    project = make_project(SETTINGS | {"engine": "spark"})
    with pytest.raises(InputError, match=r"engine: Spark is not installed.*\[spark\]"), project.engine():
        pass
