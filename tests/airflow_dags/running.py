"""Starts `installcast up` on a free loopback port, and drives it through Airflow's REST API."""

import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx

DAGS = ("ingest", "features", "crosses", "train", "release", "experiments", "overrides")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, what, seconds=900, pause=2):
    """Return the condition's first true value. The limit only keeps a broken run from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return value


class Airflow:
    """A running Airflow. DAGs are named without their prefix: `ingest`, `train`."""

    def __init__(self, url, user, password, process=None):
        self.url, self.user, self.password, self.process = url, user, password, process
        self.http = httpx.Client(base_url=url, trust_env=False, timeout=120)
        login = self.http.post("/auth/token", json={"username": user, "password": password}).raise_for_status()
        self.http.headers["Authorization"] = f"Bearer {login.json()['access_token']}"

    def api(self, method, path, body=None, **query):
        response = self.http.request(method, f"/api/v2/{path}", json=body, params=query)
        assert response.is_success, response.text
        return response.json()

    def trigger(self, dag, **conf):
        return self.api("POST", f"dags/installcast_{dag}/dagRuns", {"logical_date": None, "conf": conf})

    def backfill(self, first, last, at_once=4, backwards=False):
        days = {"from_date": f"{first}T00:00:00Z", "to_date": f"{last}T00:00:00Z"}
        order = {"max_active_runs": at_once, "run_backwards": backwards}
        return self.api("POST", "backfills", {"dag_id": "installcast_ingest", **days, **order})

    def runs(self, dag=None, **query):
        path = f"dags/installcast_{dag}/dagRuns" if dag else "dags/~/dagRuns"
        return self.api("GET", path, limit=100, order_by="id", **query)["dag_runs"]

    def tasks(self, run):
        return self.api("GET", f"{self._path(run)}/taskInstances", limit=100)["task_instances"]

    def states(self, run):
        """Each task's state, with a mapped task under its id and its label."""
        return {
            task["task_id"] if task["map_index"] < 0 else (task["task_id"], task["rendered_map_index"]): task["state"]
            for task in self.tasks(run)
        }

    def report_link(self, run, task_id, map_index=-1):
        links = self.api("GET", f"{self._path(run)}/taskInstances/{task_id}/links", map_index=map_index)
        return links["extra_links"]["Report"]

    def clear(self, run, task_id):
        chosen = {"dag_run_id": run["dag_run_id"], "task_ids": [task_id], "only_failed": False, "dry_run": False}
        return self.api("POST", f"dags/{run['dag_id']}/clearTaskInstances", chosen)

    def log(self, run, task_id, attempt=1):
        return self.api("GET", f"{self._path(run)}/taskInstances/{task_id}/logs/{attempt}")["content"]

    def questions(self, run):
        return self.api("GET", f"{self._path(run)}/hitlDetails")["hitl_details"]

    def answer(self, run, task_id, option, map_index=0, **form):
        # An answer that comes before the scheduler has seen the task pause fails the try, and is dropped.
        self._let_the_scheduler_loop()
        path = f"{self._path(run)}/taskInstances/{task_id}/{map_index}/hitlDetails"
        return self.api("PATCH", path, {"chosen_options": [option], "params_input": form})

    def settle(self, ignoring=()):
        """Wait until nothing runs and no asset event is about to start a run."""
        watched = [dag for dag in DAGS if dag not in ignoring]

        def quiet():
            before = self.runs()
            busy = {run["dag_id"] for run in before if run["state"] in ("queued", "running")}
            if any(f"installcast_{dag}" in busy for dag in watched):
                return False
            return not any(map(self._has_queued_events, DAGS)) and len(self.runs()) == len(before)

        wait_until(quiet, "the DAGs to finish")

    def failures(self):
        failed = self.api("GET", "dags/~/dagRuns/~/taskInstances", state="failed")["task_instances"]
        return sorted((task["dag_id"].removeprefix("installcast_"), task["task_id"]) for task in failed)

    def _let_the_scheduler_loop(self):
        """Wait for two new heartbeats, since a whole loop lies between them."""
        seen = set()

        def third_heartbeat():
            seen.add(self.api("GET", "monitor/health")["scheduler"]["latest_scheduler_heartbeat"])
            return len(seen) == 3

        wait_until(third_heartbeat, "the scheduler's heartbeats")

    def _has_queued_events(self, dag):
        return self.http.get(f"/api/v2/dags/installcast_{dag}/assets/queuedEvents").json().get("total_entries")

    @staticmethod
    def _path(run):
        return f"dags/{run['dag_id']}/dagRuns/{run['dag_run_id']}"


@contextmanager
def running_airflow(config):
    """Yield the `Airflow` that `installcast up CONFIG` runs, and stop it as Ctrl-C does."""
    command = [sys.executable, "-m", "installcast", "up", str(config), "--port", str(free_port())]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            lines = [process.stdout.readline() for _ in range(3)]
            assert all(lines), f"`up` ended with code {process.wait()}"
            airflow = Airflow(*(line.split()[1] for line in lines), process=process)
            try:
                yield airflow
            finally:
                airflow.http.close()
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()
