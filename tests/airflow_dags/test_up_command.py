"""`up` and `deploy` where no Airflow has to start."""

import fcntl
import json
import socket
import subprocess
import sys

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
    assert {file.stem for file in (home / "dags").glob("*.py")} == {"theirs", *(f"installcast_{dag}" for dag in DAGS)}
    assert (home / "dags" / "theirs.py").read_text() == "kept"
    described = json.loads((home / "plugins" / "installcast.json").read_text())
    assert (described["config"], described["python"]) == (str(config), "/opt/tasks/bin/python")
    assert set(json.loads((home / "installcast_pools.json").read_text())) == {
        "installcast_data",
        "installcast_training",
    }
