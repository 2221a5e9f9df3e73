"""The hourly DAG under a real scheduler."""

import pytest

from installcast import Ranker
from installcast.tasks.run import run
from tests.airflow_dags import tiny
from tests.airflow_dags.running import running_airflow, wait_until

pytestmark = pytest.mark.airflow


def test_a_triggered_hour_reaches_the_ranker_and_a_scheduled_one_with_no_rows_is_skipped(tmp_path):
    project = tiny.write_project(tmp_path, 3, hourly={"enabled": True})
    run(project)
    tiny.write_day(tmp_path, tiny.day(3))
    hour = f"{tiny.day(3)}T12"
    with running_airflow(project.settings.file) as airflow:
        airflow.api("PATCH", "dags/installcast_ingest", {"is_paused": True})
        airflow.trigger("hourly", hour=hour)
        wait_until(lambda: len(airflow.runs("hourly", state=["success", "failed"])) >= 2, "two hourly runs")
        states = {each["run_type"]: airflow.states(each)["update"] for each in airflow.runs("hourly")}
    assert states == {"manual": "success", "scheduled": "skipped"}
    assert Ranker(project).score({"features": {"ad": "ad1"}}).ads[0].model_version.endswith(f"@{hour}")
