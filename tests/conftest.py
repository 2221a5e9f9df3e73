from pathlib import Path

import pytest
import yaml

from installcast.lake import Project
from installcast.schema.processes import tune_interpreter

tune_interpreter()

REAL_LOGS = Path(__file__).parents[2] / "shared" / "data"


def pytest_collection_modifyitems(items):
    """Files that start servers take longest, so they go first, and no worker is left with one at the end."""
    long = {item.path for item in items if any(map(item.get_closest_marker, ("airflow", "browser", "celery", "spark")))}
    items.sort(key=lambda item: item.path not in long)


@pytest.fixture(scope="session")
def real_logs():
    if not REAL_LOGS.is_dir():
        pytest.skip("the public sample logs are not in ../shared/data")
    return REAL_LOGS


@pytest.fixture
def make_project(tmp_path):
    """Write settings, given as a dict, and any files, given as {relative path: text or bytes}; open the project."""

    def make(settings, files=None):
        for name, content in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        (tmp_path / "installcast.yaml").write_text(yaml.safe_dump(settings))
        return Project.open(tmp_path / "installcast.yaml")

    return make
