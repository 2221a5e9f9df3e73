"""`up` and `deploy` where no Airflow has to start."""

import fcntl
import json
import runpy
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from sqlalchemy import Engine, create_engine, event, text

from tests.airflow_dags import tiny
from tests.airflow_dags.running import DAGS, free_port


def installcast(*arguments):
    return subprocess.run([sys.executable, "-m", "installcast", *map(str, arguments)], capture_output=True, text=True)


def refusal(*arguments):
    finished = installcast(*arguments)
    assert (finished.returncode, finished.stdout, finished.stderr.count("\n")) == (2, "", 1)
    return finished.stderr


def test_a_taken_port_is_refused(tmp_path):
    config = tiny.write_project(tmp_path, days=1).settings.file
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert f"port {port}: address already in use" in refusal("up", config, "--port", port)


def test_a_second_up_on_one_workspace_is_refused(tmp_path):
    project = tiny.write_project(tmp_path, days=1)
    (project.folder / "airflow").mkdir()
    with (project.folder / "airflow" / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "already running" in refusal("up", project.settings.file, "--port", free_port())


def test_wrong_settings_are_refused_before_anything_starts(tmp_path):
    project = tiny.write_project(tmp_path, days=1)
    project.settings.file.write_text(project.settings.file.read_text() + "airflow: {prefx: ads}\n")
    message = refusal("up", project.settings.file, "--port", free_port())
    assert "airflow.prefx: unknown setting; the nearest valid name is 'prefix'" in message
    assert not (project.folder / "airflow").exists()


def test_deploy_adds_its_files_and_leaves_the_others(tmp_path):
    config, home = tiny.write_project(tmp_path, days=1).settings.file, tmp_path / "airflow"
    (home / "dags").mkdir(parents=True)
    (home / "dags" / "theirs.py").write_text("kept")
    assert installcast("deploy", config, home, "--python", "/opt/tasks/bin/python").returncode == 0
    ours = {f"installcast_{dag}" for dag in (*DAGS, "hourly")}
    assert {file.stem for file in (home / "dags").glob("*.py")} == {"theirs", *ours}
    assert (home / "dags" / "theirs.py").read_text() == "kept"
    described = json.loads((home / "plugins" / "installcast.json").read_text())
    assert (described["config"], described["python"]) == (str(config), "/opt/tasks/bin/python")
    assert set(json.loads((home / "installcast_pools.json").read_text())) == {
        "installcast_data",
        "installcast_training",
    }


@pytest.fixture
def local_settings():
    hook = runpy.run_module("installcast.deployment.airflow_local_settings")["_wait_for_the_write_lock"]
    yield
    event.remove(Engine, "savepoint", hook)


@pytest.mark.usefixtures("local_settings")
def test_a_savepoint_that_reads_and_then_writes_keeps_other_writers_waiting(tmp_path):
    """As when Airflow makes a backfill's runs while its scheduler writes."""
    file = tmp_path / "airflow.db"
    with closing(sqlite3.connect(file, timeout=0, isolation_level=None)) as scheduler:
        scheduler.executescript("PRAGMA journal_mode=WAL; CREATE TABLE runs (made_by TEXT)")
        with create_engine(f"sqlite:///{file}").begin() as api, api.begin_nested():
            api.execute(text("SELECT * FROM runs")).all()
            with pytest.raises(sqlite3.OperationalError, match="locked"):
                scheduler.execute("INSERT INTO runs VALUES ('scheduler')")
            api.execute(text("INSERT INTO runs VALUES ('backfill')"))
        assert scheduler.execute("SELECT * FROM runs").fetchall() == [("backfill",)]
