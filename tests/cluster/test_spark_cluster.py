"""Queries and fits on two executors of a standalone Spark cluster, which shares only a bucket with the driver."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from installcast.lake import Project
from installcast.registry import ReleaseLog
from installcast.registry.updates import served_bundle
from installcast.tasks.run import run
from tests.airflow_dags import tiny
from tests.cluster import services
from tests.cluster.spark_cluster import spark_cluster

pytestmark = pytest.mark.spark

SMALL = {"training": {"min_examples": 300, "max_rank": 0}}
RUN = """
import logging, sys
from installcast.lake import Project
from installcast.tasks.run import run
from installcast.training import shards

logging.basicConfig()
shards.FEWEST_SHARDED_ROWS = 1000
assert run(Project.open(sys.argv[1]))["served"]
"""


def fitting_executor(worker):
    """The Java process whose Python has connected to another shard's."""
    for process in worker.family():
        with suppress(psutil.NoSuchProcess, OSError):
            if any("gloo" in name.read_text() for name in Path(f"/proc/{process.pid}/task").glob("*/comm")):
                return next(each for each in process.parents() if each.name() == "java")
    return None


def test_the_champion_is_that_of_one_process_though_an_executor_is_lost_in_the_fit(s3, s3_server, tmp_path):
    alone = tiny.write_project(tmp_path / "alone", days=2, **SMALL)
    shared = tiny.write_project(tmp_path / "shared", days=2, workspace=s3, shards=2, engine="spark", **SMALL)
    with spark_cluster(tmp_path / "spark", 2, s3_server) as (variables, workers):
        command = [sys.executable, "-c", RUN, shared.settings.file]
        with services.Process(command, tmp_path / "run.log", env=os.environ | variables) as driver:
            run(alone)
            killed = []
            driver.wait_for(lambda: killed.extend(filter(None, [fitting_executor(workers[1])])) or killed)
            assert set(services.listeners(process for each in workers for process in each.family())) == {services.HOST}
            for process in (killed[0], *killed[0].children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            driver.finish()
    assert "a shard was lost" in driver.log.read_text()
    shared = Project.open(shared.settings.file)
    one, sharded = (
        served_bundle(each.lake, ReleaseLog(each.lake).state("global")).models["ctr"] for each in (alone, shared)
    )
    for ours, theirs in zip(one.tables, sharded.tables, strict=True):
        assert theirs.weights == pytest.approx(ours.weights, abs=1e-5)
    assert shared.lake.storage.keys("data/shards") == []
    parts = shared.lake.manifest("day_examples/default/ctr", tiny.day(1)).files["labels"]
    assert len(parts) == 2 and all(key.startswith("data/parts/") for key in parts)
