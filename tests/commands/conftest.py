import pytest

from installcast.tasks.run import run
from tests.commands.network import configure, copy_of


@pytest.fixture(scope="session")
def trained_network(tmp_path_factory):
    project = configure(tmp_path_factory.mktemp("network"), days=[1, 2, 3])
    assert run(project)["served"]
    return project


@pytest.fixture
def project(trained_network, tmp_path):
    return copy_of(trained_network, tmp_path)
