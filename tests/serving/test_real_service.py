import socket
import subprocess
import sys

import httpx
import psutil
import pyarrow.parquet as pq
import pytest

from tests.serving.handmade import DAY, SETTINGS, random_model, random_requests
from tests.serving.load_client import HOST, load, running_service
from tests.serving.storing import store_release

pytestmark = pytest.mark.slow


def serve(project, port):
    command = [sys.executable, "-m", "installcast", "serve", project.settings.file, "--port", str(port)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_two_workers_drop_no_request_across_a_promotion_and_a_rollback(market):
    market.configure(refresh_seconds=0.1)
    newer = store_release(market.project, {"ctr": random_model(5), "cvr": random_model(6)}, "newer", DAY)
    requests = [request | {"slot": "front"} for request in random_requests(50)]
    with running_service(market.project, workers=2) as service:
        figures = load(market.project, service, requests, newer, connections=4, seconds=0.5)
        metrics = httpx.get(f"http://{HOST}:{service.port}/metrics", trust_env=False).text
        processes = service.processes()
        assert {each.laddr.ip for process in processes for each in process.net_connections()} == {HOST}
    assert figures["failed_requests"] == 0
    assert figures["phases"]["promotion"]["answered_by"]["newer"] >= 200
    assert figures["phases"]["rollback"]["answered_by"]["global"] >= 200
    answers = float(metrics.partition('installcast_answers_total{bucket="control"}')[2].split()[0])
    assert answers == pytest.approx(figures["requests"], abs=4)
    assert not [process for process in psutil.wait_procs(processes, timeout=30)[1] if process.status() != "zombie"]


def test_workers_share_files_outside_the_workspace_and_a_clean_stop_leaves_only_the_whole_score_log(
    market, tmp_path_factory, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(temporary := tmp_path_factory.mktemp("temporary")))
    users = [f"u{number}" for number in range(100_000)]
    market.store({"admitted/users": {"c_user_id": users, "c_age_group": ["old"] * len(users)}}, DAY.replace(day=3))
    market.configure(score_log=True)
    with running_service(market.project, workers=2) as service:
        for request in random_requests(30):
            httpx.post(f"http://{HOST}:{service.port}/v1/rank", json={"features": request}, trust_env=False)
        mapped = {
            each.path for process in service.processes() for each in process.memory_maps() if "/mapped/" in each.path
        }
        assert mapped and mapped <= set(map(str, temporary.rglob("*")))
    assert (pq.read_table(market.project.folder / "score_log").num_rows, list(temporary.iterdir())) == (90, [])


def test_serve_refuses_in_one_line(make_project):
    project = make_project(SETTINGS)
    with socket.create_server((HOST, 0)) as taken:
        port = taken.getsockname()[1]
        busy = serve(project, port)
    assert (busy.returncode, busy.stderr.count("\n"), "already in use" in busy.stderr) == (2, 1, True)
    empty = serve(project, port)
    assert (empty.returncode, empty.stderr.count("\n"), "no champion yet" in empty.stderr) == (1, 1, True)
