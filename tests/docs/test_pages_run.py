"""The commands and code of the README, the tutorial and the notebook, as a reader would type them."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

from installcast import Workspace
from tests.airflow_dags.running import free_port, wait_until
from tests.docs.conftest import simulated_clicks

ROOT, BIN = Path(__file__).parents[2], Path(sys.executable).parent
ENVIRONMENT = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}", "no_proxy": "localhost", "MAKEFLAGS": ""}
MAKE = f"make --file {ROOT}/Makefile --old-file .venv/.installed BIN={BIN}"


def follow(page, folder):
    """Run the page's blocks in order. Returns what each command printed."""
    printed, port = {}, free_port()
    with ExitStack() as servers:
        for language, block in re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S):
            if language == "python":
                subprocess.run([sys.executable, "-c", block], cwd=folder, check=True)
                continue
            for line in block.replace("\\\n", "").splitlines():
                command = line.partition("  # ")[0].strip()
                if command.startswith("installcast serve"):
                    start(f"{command} --port {port}", f"{port}/health", folder, servers)
                elif command == "make up":
                    own = free_port()
                    with ExitStack() as airflow:
                        start(f"{MAKE} up PORT={own}", f"{own}/api/v2/monitor/health", folder, airflow)
                else:
                    printed[command] = run(command.replace("localhost:8000", f"localhost:{port}"), folder)
    return printed


def run(command, folder):
    if command.startswith("pip install"):  # into this virtualenv, which has it all; tests/distribution makes a new one
        command, folder = f"{command} --dry-run --no-deps", ROOT
    command = re.sub("^make", MAKE, command)
    done = subprocess.run(["bash", "-c", command], cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def start(command, health, folder, servers):
    process = subprocess.Popen(["bash", "-c", command], cwd=folder, env=ENVIRONMENT, start_new_session=True)
    servers.callback(process.wait)
    servers.callback(lambda: process.poll() is None and os.killpg(process.pid, signal.SIGINT))

    def answers():
        assert process.poll() is None, f"{command} ended with {process.returncode}"
        try:
            return httpx.get(f"http://127.0.0.1:{health}", trust_env=False).is_success
        except httpx.TransportError:
            return False

    wait_until(answers, command, pause=0.5)


@pytest.mark.airflow
def test_the_readme(tmp_path):
    run("installcast simulate demo --days 3 --impressions-per-day 5000", tmp_path)  # smaller than the demo's own
    with (tmp_path / "demo" / "installcast.yaml").open("a") as settings:
        settings.write("crosses: {methods: []}\n")
    clicks = simulated_clicks()
    clicks[:5000].to_csv(tmp_path / "clicks.csv", index=False)
    clicks[5000:].to_csv(tmp_path / "next_day.csv", index=False)
    printed = follow("README.md", tmp_path)
    assert "installcast-light" in printed["pip install ./light"]
    assert "champion" in Workspace(tmp_path / "demo" / "installcast.yaml").releases()["state"].tolist()
    assert (
        pd.read_csv(tmp_path / "scores.csv")["pcvr"].corr(clicks["is_attributed"][5000:].reset_index(drop=True)) > 0.3
    )


@pytest.mark.slow
def test_the_tutorial(with_sample):
    printed = follow("docs/tutorial.md", with_sample)
    (judged,) = (output for command, output in printed.items() if command.startswith("installcast evaluate"))
    assert float(re.search(r"champion +[\d,]+ +[\d,]+ +([\d.]+)", judged)[1]) > 0.75
    ranked, explained = (json.loads(output) for command, output in printed.items() if command.startswith("curl"))
    assert [ad["id"] for ad in ranked["ads"]] == ["puzzle", "browser"]
    assert explained["ads"][0]["tasks"]["cvr"]["groups"]["ad"] > 1


@pytest.mark.slow
def test_the_notebook(with_sample, monkeypatch):
    monkeypatch.setenv("PATH", ENVIRONMENT["PATH"])
    monkeypatch.setenv("IPYTHONDIR", str(with_sample / "ipython"))
    notebook = nbformat.read(ROOT / "examples" / "response_model.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": with_sample}}, startup_timeout=300).execute()
    shown = [output["data"] for cell in notebook.cells for output in cell.get("outputs", ()) if "data" in output]
    assert any("ResponseModel of CVR" in each.get("text/html", "") for each in shown)
    better, worse = json.loads(shown[-1]["text/plain"])
    assert better > worse
