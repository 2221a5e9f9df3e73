"""The DAGs in an Airflow that has neither installcast nor its libraries, with tasks running in this virtualenv."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from installcast.registry import ReleaseLog
from tests.airflow_dags import tiny

pytestmark = pytest.mark.airflow

NOTIFIER = """
from airflow.sdk import BaseNotifier

class ToFile(BaseNotifier):
    template_fields = ("text",)

    def __init__(self, file, text):
        super().__init__()
        self.file, self.text = file, text

    def notify(self, context):
        with open(self.file, "a") as file:
            print(self.text, file=file)
"""

RUN_DAGS = """
import importlib, importlib.util, json, os, sys

sys.path.append(os.environ["AIRFLOW_HOME"] + "/dags")
found = {"packages": [name for name in ("installcast", "torch", "duckdb") if importlib.util.find_spec(name)]}
for name in ("ingest", "features", "train"):
    run = importlib.import_module("installcast_" + name).dag.test()
    tasks = run.get_task_instances()
    found[run.dag_id] = sorted(task.task_id for task in tasks if task.state not in ("success", "skipped"))

from airflow.api_fastapi.app import create_app
from fastapi.testclient import TestClient

with TestClient(create_app("core"), follow_redirects=False) as client:
    passwords = json.load(open(os.environ["AIRFLOW_HOME"] + "/simple_auth_manager_passwords.json.generated"))

    def as_user(name):
        login = client.post("/ml/auth/token", json={"username": name, "password": passwords[name]})
        return {"Authorization": "Bearer " + login.json()["access_token"], "Origin": "http://testserver"}

    found["without_login"] = client.get("/ml/installcast/").status_code
    found["in_a_browser"] = client.get("/ml/installcast/models", headers={"Accept": "text/html"}).headers["location"]
    found["without_the_right"] = client.get("/ml/installcast/", headers=as_user("guest")).status_code
    found["overview"] = client.get("/ml/installcast/", headers=as_user("admin")).text
    form = {"action": "accept", "day": "2019-05-02", "reason": "a test"}
    senders = [as_user("reader"), as_user("admin") | {"Origin": "http://127.0.0.1:1"}, as_user("admin")]
    sent = [client.post("/ml/installcast/override", data=form, headers=headers) for headers in senders]
    found["forms"] = [(each.status_code, each.headers.get("location", "")[:37]) for each in sent]
json.dump(found, open(sys.argv[1], "w"))
"""


def requirements_of(name, extras=("",), found=None):
    """The installed distributions that `name` needs, itself included."""
    found = set() if found is None else found
    for extra in extras:
        if (canonicalize_name(name), extra) not in found:
            found.add((canonicalize_name(name), extra))
            for needed in map(Requirement, distribution(name).requires or ()):
                if needed.marker is None or needed.marker.evaluate({"extra": extra}):
                    requirements_of(needed.name, ("", *needed.extras), found)
    return {name for name, _ in found}


def airflow_alone(folder):
    """A virtualenv with the files that `pip install apache-airflow` gives, linked from this one to need no network."""
    venv.create(folder)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for name in requirements_of("apache-airflow"):
        for file in distribution(name).files:
            if file.parts[0] != ".." and not (packages / file).exists() and file.locate().exists():
                (packages / file).parent.mkdir(parents=True, exist_ok=True)
                (packages / file).symlink_to(file.locate())
    return folder / "bin" / "python"


def test_a_clean_airflow_under_a_path_prefix_trains_a_champion_and_alerts_on_a_blocked_day(tmp_path):
    alerts, home = tmp_path / "alerts.txt", tmp_path / "airflow"
    notifier = {"name": "company_notifiers.ToFile", "arguments": {"file": str(alerts), "text": "ALERT {{ alert }}"}}
    project = tiny.write_project(tmp_path, days=5, airflow={"prefix": "ads", "queue": "ml", "notifier": notifier})
    tiny.break_day(tmp_path, tiny.day(1))
    subprocess.run([sys.executable, "-m", "installcast", "deploy", project.settings.file, home], check=True)
    (home / "plugins" / "company_notifiers.py").write_text(NOTIFIER)

    python = airflow_alone(tmp_path / "venv")
    environment = {"PATH": os.defpath, "HOME": str(tmp_path), "AIRFLOW_HOME": str(home)}
    environment["AIRFLOW__API__BASE_URL"] = "http://testserver/ml/"
    environment["AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS"] = "admin:admin,reader:viewer,guest:"
    for arguments in (
        ["-m", "airflow", "db", "migrate"],
        ["-m", "airflow", "pools", "import", home / "installcast_pools.json"],
        ["-c", RUN_DAGS, tmp_path / "found.json"],
    ):
        subprocess.run([python, *arguments], env=environment | {"AIRFLOW__CORE__LOAD_EXAMPLES": "false"}, check=True)

    found = json.loads((tmp_path / "found.json").read_text())
    champion = ReleaseLog(project.lake).champions()["global"]
    assert champion.day == tiny.day(4)
    assert champion.version in found.pop("overview")
    assert found == {
        "packages": [],
        "ads_ingest": ["day_blocked"],
        "ads_features": ["day_blocked"],
        "ads_train": [],
        "without_login": 401,
        "in_a_browser": "/ml/api/v2/auth/login?next=%2Fml%2Finstallcast%2Fmodels",
        "without_the_right": 403,
        "forms": [[403, ""], [403, ""], [303, "/ml/installcast/override/sent/manual_"]],
    }
    (alert,) = alerts.read_text().splitlines()
    assert alert.startswith(f"ALERT ads_ingest.day_blocked: {tiny.day(1)} is blocked: impressions")
