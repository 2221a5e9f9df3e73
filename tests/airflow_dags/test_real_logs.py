"""The public logs, from file to champion under a real scheduler."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from installcast.lake import Project
from installcast.registry import ReleaseLog
from tests.airflow_dags import tiny
from tests.airflow_dags.running import running_airflow

pytestmark = pytest.mark.airflow
EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name, real_logs, folder):
    settings = yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text()) | {"workspace": "workspace"}
    for log in settings["logs"].values():
        log["path"] = str(real_logs / Path(log["path"]).name)
    folder.mkdir()
    (folder / "installcast.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return Project.open(folder / "installcast.yaml")


@pytest.mark.parametrize("name", ["talkingdata", "avazu"])
def test_one_trigger_gives_the_champion_and_manifests_of_the_command_line(name, real_logs, tmp_path):
    by_dags, by_command = example(name, real_logs, tmp_path / "dags"), example(name, real_logs, tmp_path / "command")
    with running_airflow(by_dags.settings.file) as airflow:
        airflow.trigger("ingest")
        subprocess.run([sys.executable, "-m", "installcast", "run", by_command.settings.file], check=True)
        airflow.settle()
        assert airflow.failures() == []
    assert tiny.manifests(by_dags) == tiny.manifests(by_command)
    champion = ReleaseLog(by_command.lake).champions()["global"]
    assert [entry.version for entry in ReleaseLog(by_dags.lake).history()] == [champion.version]
