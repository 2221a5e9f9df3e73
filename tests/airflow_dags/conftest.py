import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from installcast.deployment.files import deploy
from tests.airflow_dags import probe


@pytest.fixture(scope="session")
def airflow_process(tmp_path_factory):
    home = str(tmp_path_factory.mktemp("airflow_home"))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), probe.start, (home,)) as process:
        yield process


@pytest.fixture
def deployed(make_project, tmp_path, airflow_process):
    """Deploy the DAGs for the given settings and files, and return a way to call the functions of probe.py on them."""

    def make(settings, files=None, python=sys.executable):
        deploy(make_project(settings, files).settings, tmp_path / "home", Path(python))

        def ask(function, *arguments, **options):
            return airflow_process.submit(probe.within, tmp_path / "home", function, *arguments, **options).result()

        return ask

    return make
