import pytest

from installcast.tasks.run import prepare, read_files
from installcast.tasks.train import ensure_candidate
from tests.release import shop


@pytest.fixture(scope="session")
def checked_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    for day in shop.DAYS:
        shop.write_day(folder, day)
    project = shop.configure(folder)
    read_files(project)
    prepare(project)
    for day in shop.DAYS[1:]:
        ensure_candidate(project, "global", day)
    return folder


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "shop"


@pytest.fixture
def project(checked_folder, folder):
    """The days are checked and the global candidates trained, and nothing is released."""
    return shop.copy_of(checked_folder, folder)
