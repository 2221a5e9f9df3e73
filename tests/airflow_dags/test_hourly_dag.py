"""The hour that the hourly DAG works on, and its way to the ranker under a real scheduler."""

import pytest

from installcast import Ranker
from installcast.tasks.run import run
from tests.airflow_dags import tiny
from tests.airflow_dags.running import running_airflow, wait_until

ENABLED = {"hourly": {"enabled": True}}


@pytest.mark.parametrize(
    ("given", "hour"),
    [
        ({"logical_date": "2024-03-05T07:10:00-05:00"}, "2024-03-05T12"),
        ({"logical_date": "2024-03-05T12:10:00+00:00", "hour": "2020-01-01T09"}, "2020-01-01T09"),
        ({"run_after": "2024-03-05T23:59:00+00:00"}, "2024-03-05T23"),
    ],
)
def test_the_hour_of_a_run(deployed, given, hour):
    assert deployed(tiny.SETTINGS | ENABLED)("hour_of", **given) == hour


@pytest.mark.airflow
def test_a_triggered_hour_reaches_the_ranker(tmp_path):
    project, hour = tiny.write_project(tmp_path, 3, **ENABLED), f"{tiny.day(3)}T12"
    run(project)
    tiny.write_day(tmp_path, tiny.day(3))
    with running_airflow(project.settings.file) as airflow:
        started = airflow.trigger("hourly", hour=hour)
        wait_until(lambda: airflow.states(started).get("update") in ("success", "failed", "skipped"), "the update")
        assert airflow.states(started) == {"update": "success"}
    assert Ranker(project).score({"features": {"ad": "ad1"}}).ads[0].model_version.endswith(f"@{hour}")
