"""The scheduled DAGs on the vendor feed, as its files land night by night."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from installcast.ingest.proposal import propose_settings
from installcast.lake import Project
from installcast.registry import ReleaseLog
from installcast.simulator import Scenario, VendorFeed, write_logs
from installcast.tasks.status import status
from tests.airflow_dags.running import running_airflow
from tests.simulator.vendor_truth import creditable_impressions, credited_impressions

pytestmark = pytest.mark.airflow

SCENARIO = Scenario(seed=1, days=3, impressions_per_day=8_000, history=False)
# The tests on real logs pay for discovery and for MLflow. Only the global model has this many examples.
QUICKER = "crosses: {methods: []}\nrelease: {mlflow: false}\ntraining: {min_examples: 15000}\n"


def deliver(folder, night):
    """Write what has landed three hours after the day's end."""
    write_logs(SCENARIO, folder, vendor=VendorFeed(hours_per_file=8, until=SCENARIO.midnight(night + 1) + 3 * 3600))


def schedule(project, night):
    home = project.folder / "airflow"
    database = {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{home}/airflow.db?timeout=60",
    }
    command = [sys.executable, "-P", Path(__file__).with_name("scheduling.py"), str(SCENARIO.date(night))]
    subprocess.run(command, env=os.environ | database, check=True)


def test_each_night_adds_its_day_and_the_files_that_came_late(tmp_path):
    feed = tmp_path / "feed"
    deliver(feed, 0)
    (tmp_path / "installcast.yaml").write_text(propose_settings([feed]) + QUICKER)
    project = Project.open(tmp_path / "installcast.yaml")
    missed = []
    with running_airflow(project.settings.file) as airflow:
        for night in range(SCENARIO.days):
            deliver(feed, night)
            for dag in ("train", "experiments"):  # which have no part in finding files
                airflow.api("PATCH", f"dags/installcast_{dag}", {"is_paused": night < SCENARIO.days - 1})
            schedule(project, night)
            airflow.settle()
            assert airflow.failures() == []
            true, credited = (
                set(creditable_impressions(feed, SCENARIO.midnight(night + 1))),
                credited_impressions(project),
            )
            assert true.issuperset(credited)
            missed.append(len(true) - len(credited))
    # Half of the second day's installs land only on the third night.
    assert missed[0] == missed[2] == 0 < missed[1]
    assert [day["state"] for day in status(project)["days"]] == ["complete"] * SCENARIO.days
    assert "global" in ReleaseLog(project.lake).champions()
