from datetime import date

import pytest
import yaml

from installcast.lake import Project
from installcast.tasks.run import run
from tests.commands.network import command, configure, copy_of


@pytest.fixture(scope="session")
def _two_days(tmp_path_factory):
    project = configure(tmp_path_factory.mktemp("planned"), [1, 2])
    run(project)
    return project


@pytest.fixture
def project(_two_days, tmp_path):
    return copy_of(_two_days, tmp_path)


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """Every kind of log, table and feature, with a champion of the day before the last."""
    folder = tmp_path_factory.mktemp("simulated")
    assert command("simulate", folder, "--days", 2, "--impressions-per-day", 8000)[0] == 0
    file = folder / "installcast.yaml"
    settings = yaml.safe_load(file.read_text())
    settings["features"] = {"demand": ["ad_id", "category"], "supply": ["site"], "user": ["age", "os"]}
    settings["synthesized"]["click_feedback"] = {"by": ["user"]}
    settings |= {"crosses": {"methods": ["residual"]}, "release": {"mlflow": False}}
    settings["training"] = {"min_examples": 7000}
    file.write_text(yaml.safe_dump(settings))
    project = Project.open(file)
    run(project, date(2026, 3, 2))
    run(project)
    return project
