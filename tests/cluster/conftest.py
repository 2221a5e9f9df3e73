import pytest

from tests.cluster import services
from tests.cluster.stub_store import StubStore


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with services.s3_store(tmp_path_factory.mktemp("s3")) as environment:
        yield environment


@pytest.fixture
def s3(s3_server, monkeypatch, tmp_path):
    """An empty folder of this test's own in the bucket, with the variables set that lead to it."""
    services.use_only(s3_server, monkeypatch)
    return f"s3://{services.BUCKET}/{tmp_path.name}"


@pytest.fixture(scope="session")
def azure_server(tmp_path_factory):
    with services.azure_store(tmp_path_factory.mktemp("azure")) as environment:
        yield environment


@pytest.fixture
def az(azure_server, monkeypatch, tmp_path):
    services.use_only(azure_server, monkeypatch)
    return f"az://{services.BUCKET}/{tmp_path.name}"


@pytest.fixture
def stub(monkeypatch):
    """A store in this process, to which s3:// and gs:// addresses lead."""
    with StubStore() as store:
        services.use_only(store.environment, monkeypatch)
        yield store
