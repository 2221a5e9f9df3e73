"""The light distribution: what it depends on, what its commands say, and an install of its wheel."""

import json
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from installcast.schema.packages import WHOLE_PLATFORM
from tests.airflow_dags import tiny

ROOT = Path(__file__).parents[2]
WITHOUT_HEAVY_PACKAGES = f"""
import sys
sys.modules.update(dict.fromkeys({[*WHOLE_PLATFORM, "onnx"]}))
from installcast.cli import main
main()
"""
FIT_SAVE_LOAD_AND_SERVE = """
import importlib.util, json, socket, subprocess, sys, time, urllib.request
import pandas as pd
from installcast import ResponseModel, Workspace

rows = pd.read_csv("logs/2019-05-01.csv")
ResponseModel({"demand": ["ad"], "supply": ["site"]}).fit(rows, rows["hit"]).save("model")
found = {"loaded": ResponseModel.load("model").predict_proba(rows[:1])[0, 1]}
found["champion"] = Workspace("model/installcast.yaml").champion().predict_proba(rows[:1])[0, 1]
with socket.create_server(("127.0.0.1", 0)) as free:
    port = free.getsockname()[1]
command = [sys.executable, "-m", "installcast", "serve", "model/installcast.yaml", "--port", str(port)]
server = subprocess.Popen(command, stdout=sys.stderr)
try:
    body = json.dumps({"features": rows[["ad", "site"]].iloc[0].to_dict()}).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while "served" not in found and server.poll() is None:
        try:
            found["served"] = json.load(opener.open(f"http://127.0.0.1:{port}/v1/score", body))["ads"][0]["pctr"]
        except urllib.error.URLError:
            time.sleep(0.5)
finally:
    server.terminate()
    server.wait()
heavy = [name for name in ("airflow", "mlflow", "great_expectations", "torch") if importlib.util.find_spec(name)]
print(json.dumps(found | {"heavy": heavy}))
"""


def test_it_is_the_whole_platform_less_the_packages_that_commands_ask_for():
    whole, light = (tomllib.loads((ROOT / each / "pyproject.toml").read_text())["project"] for each in (".", "light"))
    left_out = {each for each in whole["dependencies"] if Requirement(each).name in WHOLE_PLATFORM.values()}
    assert set(light["dependencies"]) == set(whole["dependencies"]) - left_out
    assert all(light[key] == whole[key] for key in ("version", "requires-python", "scripts"))


@pytest.mark.parametrize("command", ["up", "report"])
def test_a_command_that_needs_more_says_what_to_install(tmp_path, command):
    config = tiny.write_project(tmp_path, days=1).settings.file
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_HEAVY_PACKAGES, command, config], capture_output=True, text=True, cwd=tmp_path
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "which installcast-light leaves out" in done.stderr and "`pip install .`" in done.stderr


def test_the_package_and_its_help_load_no_numerical_library():
    check = "import sys, installcast, installcast.cli; print({'numpy', 'pandas', 'duckdb', 'sklearn'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


@pytest.mark.slow
def test_its_wheel_fits_saves_loads_and_serves_in_a_new_virtualenv(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT / "light"], check=True)
    venv.create(tmp_path / "venv")
    python, (wheel,) = tmp_path / "venv" / "bin" / "python", tmp_path.glob("*.whl")
    pins = ["--constraint", ROOT / "requirements.txt"]
    subprocess.run([*pip, "--python", python, "install", "--no-compile", *pins, wheel], check=True)
    tiny.write_day(tmp_path, tiny.FIRST_DAY, rows=2000)
    found = json.loads(subprocess.check_output([python, "-c", FIT_SAVE_LOAD_AND_SERVE], cwd=tmp_path, timeout=600))
    assert found.pop("heavy") == [] and 0 < found["loaded"] < 1
    assert found == pytest.approx(dict.fromkeys(("loaded", "champion", "served"), found["loaded"]))
