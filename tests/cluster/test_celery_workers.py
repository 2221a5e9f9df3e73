"""The services of docker-compose.yml as plain processes: two Celery workers, of which one dies while it trains."""

import shutil
from contextlib import suppress

import httpx
import numpy as np
import psutil
import pytest
import yaml

from installcast import Ranker
from installcast.lake import Project
from installcast.lake.bucket import Bucket
from installcast.registry import ReleaseLog
from installcast.tasks.predict import score_file
from installcast.tasks.run import run
from tests.airflow_dags import tiny
from tests.airflow_dags.running import Airflow, wait_until
from tests.cluster.compose import Stack
from tests.cluster.services import HOST, ROOT, listeners

pytestmark = pytest.mark.celery
DAG_FILES = [file for file in (ROOT / "dags").glob("*.py") if "hourly" not in file.name]  # which is off by default
CROSSES = {"crosses": {"methods": ["residual"]}}


def on_s3(folder, s3, logs, tracking_uri):
    for file in logs.iterdir():
        Bucket(f"{s3}/logs").put(file.name, file)
    log = tiny.SETTINGS["logs"]["impressions"] | {"path": f"{s3}/logs/{{day}}.csv"}
    moved = {"workspace": f"{s3}/workspace", "logs": {"impressions": log}, "tracking_uri": tracking_uri}
    moved["release"] = {"mlflow": True}
    folder.mkdir()
    (folder / "installcast.yaml").write_text(yaml.safe_dump(tiny.SETTINGS | CROSSES | moved))
    return Project.open(folder / "installcast.yaml")


def is_training(worker):
    with suppress(psutil.NoSuchProcess):
        return any(process.cmdline()[-1:] == ["train"] for process in worker.family())
    return False


def kill_while_training(stack, workers):
    """Kill the worker that has begun to build a model, and take its disk away. Returns its name."""
    # On a fast machine the task lasts a second and its build far less, so nothing slow may come between two looks.
    (name,) = wait_until(lambda: [name for name in workers if is_training(workers[name])], "training", pause=0.1)
    wait_until(lambda: any((stack.folder / name).glob("cache/*/scratch/*")), "the model's build", pause=0.005)
    assert is_training(workers[name])
    workers[name].kill()
    shutil.rmtree(stack.folder / name)
    return name


def test_a_worker_dies_and_the_champion_is_that_of_a_local_run(s3, s3_server, tmp_path, monkeypatch):
    pytest.importorskip("celery", reason="the cluster extra is not installed")
    monkeypatch.setenv("INSTALLCAST_CACHE", str(tmp_path / "observer"))
    local = tiny.write_project(tmp_path / "local", days=3, release={"mlflow": False}, **CROSSES)
    (tmp_path / "stack").mkdir()

    with Stack(tmp_path / "stack", tmp_path / "project", s3_server) as stack:
        shared = on_s3(tmp_path / "project", s3, tmp_path / "local" / "logs", stack.url(5000))
        stack.set_up()
        services = {
            name: stack.start(name) for name in ("mlflow", "api-server", "dag-processor", "scheduler", "triggerer")
        }
        workers = {name: stack.start("worker", "--celery-hostname", name, name=name) for name in ("first", "second")}
        assert run(local)["served"]
        for name, process in services.items():
            stack.wait_until_healthy(name, process)
        stack.wait_until_healthy("worker", workers["first"], "first")
        airflow = Airflow(stack.url(8080), "admin", stack.secrets["AIRFLOW_PASSWORD"])
        services["dag-processor"].wait_for(lambda: airflow.api("GET", "dags")["total_entries"] == len(DAG_FILES))

        airflow.trigger("ingest")
        killed = kill_while_training(stack, workers)
        assert ReleaseLog(shared.lake).history() == []
        airflow.settle()

        assert airflow.failures() == []
        tasks = [task for started in airflow.runs() for task in airflow.tasks(started) if task["state"] == "success"]
        (fit,) = [task for task in tasks if task["task_id"] == "vertical.fit_steps_1_and_2"]
        assert fit["try_number"] > 1
        assert fit["hostname"] != str(stack.folder / killed)
        assert {task["hostname"] for task in tasks} == {str(stack.folder / name) for name in workers}

        (promotion,) = ReleaseLog(shared.lake).history()
        alias = {"name": "installcast_global", "alias": "champion"}
        mirrored = httpx.get(
            f"{stack.url(5000)}/api/2.0/mlflow/registered-models/alias", params=alias, trust_env=False, timeout=120
        )
        assert promotion.version in mirrored.text
        stack.wait_until_healthy("ranker", stack.start("ranker"))
        request = {"features": {"site": "site1"}, "ads": [{"ad": f"ad{number}"} for number in range(6)]}
        served = httpx.post(f"{stack.url(8000)}/v1/score", json=request, trust_env=False, timeout=120).json()["ads"]
        assert [ad["pctr"] for ad in served] == [ad.pctr for ad in Ranker(local).score(request).ads]
        assert set(listeners(psutil.Process().children(recursive=True))) == {HOST}

        assert airflow.api("GET", "monitor/health")["triggerer"]["status"] == "healthy"
        for page, shown in (("", promotion.version), (f"quality/{tiny.day(2)}", "impressions")):
            assert shown in airflow.http.get(f"/installcast/{page}").raise_for_status().text

    rows = tmp_path / "local" / "logs" / f"{tiny.day(2)}.csv"
    expected = score_file(local, rows)["pctr"]
    assert np.ptp(expected) > 0.2
    np.testing.assert_array_equal(score_file(shared, rows)["pctr"], expected)
