"""An Airflow for one project, on this machine's loopback address, with its state in the workspace."""

import fcntl
import json
import logging
import os
import secrets
import shutil
import socket
import sqlite3
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from importlib.metadata import version
from pathlib import Path

import httpx

from installcast.config import load_settings
from installcast.deployment.files import deploy, pools
from installcast.deployment.services import Service
from installcast.lake import Project
from installcast.schema.errors import InputError, InstallcastError

logger = logging.getLogger(__name__)

HOST = "127.0.0.1"
USER = "admin"
_DAGS = 7


class LocalAirflow(ExitStack):
    """Use it in a `with` block, at whose end every process has stopped."""

    def __init__(self, project: Project, port: int) -> None:
        super().__init__()
        self.url = f"http://{HOST}:{port}"
        self._settings = project.settings
        self._home = project.folder / "airflow"
        self._port = port
        self._token_secret = secrets.token_hex(32)
        self._services: list[Service] = []

    @property
    def password(self) -> str:
        return str(json.loads((self._home / "passwords.json").read_text())[USER])

    def start(self) -> None:
        """Return once the DAGs can be triggered."""
        self._claim_home()
        self._check_port()
        if not (self._home / "passwords.json").exists():
            (self._home / "passwords.json").write_text(json.dumps({USER: secrets.token_hex(8)}))
        deploy(self._settings, self._home, Path(sys.executable))
        (self._home / "config").mkdir(exist_ok=True)
        shutil.copy(Path(__file__).with_name("airflow_local_settings.py"), self._home / "config")
        self._migrate()
        self._return_interrupted_tries()
        self._services = [self._launch(["api-server"]), self._launch(["dag-processor"])]
        self._prepare()
        # Last, since its tasks need the API and the pools.
        self._services.append(self._launch(["scheduler", "--skip-serve-logs"], gently=False))
        # No task needs it, but without one Airflow's home page looks unhealthy.
        self._services.append(self._launch(["triggerer", "--skip-serve-logs"], gently=False))

    def supervise(self) -> None:
        """Run until interrupted or a service dies, keeping the DAGs in step with the settings file."""
        read_at = self._settings.file.stat().st_mtime_ns
        while True:
            self._pause()
            with suppress(FileNotFoundError):  # an editor may be replacing it
                if (changed_at := self._settings.file.stat().st_mtime_ns) != read_at:
                    read_at = changed_at
                    self._redeploy()

    def _claim_home(self) -> None:
        self._home.mkdir(mode=0o700, exist_ok=True)
        try:
            fcntl.flock(self.enter_context((self._home / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{self._home}: `installcast up` is already running here; stop that one first") from None

    def _check_port(self) -> None:
        try:
            socket.create_server((HOST, self._port)).close()
        except OSError as error:
            cause = os.strerror(error.errno or 0).lower()
            raise InputError(f"cannot listen on port {self._port}: {cause}; choose another with --port") from None

    def _migrate(self) -> None:
        stamp, installed = self._home / "migrated", version("apache-airflow-core")
        if not (stamp.exists() and stamp.read_text() == installed and (self._home / "airflow.db").exists()):
            logger.info("preparing Airflow's database")
            self._launch(["db", "migrate"]).wait()
            stamp.write_text(installed)

    def _return_interrupted_tries(self) -> None:
        """The scheduler starts again what a stop interrupted, but counts that as a try."""
        with closing(sqlite3.connect(self._home / "airflow.db")) as database, database:
            database.execute("UPDATE task_instance SET max_tries = max_tries + 1 WHERE state IN ('queued', 'running')")
            database.execute("UPDATE job SET state = 'failed' WHERE state = 'running'")

    def _launch(self, arguments: list[str], gently: bool = True) -> Service:
        service = Service(arguments, self._home, self._environment())
        self.callback(service.stop, gently)  # in reverse, so the scheduler stops first and the API last
        return service

    def _prepare(self) -> None:
        """Create the pools, leaving any that the user has resized, and wait for the DAGs."""
        logger.info("starting Airflow; its logs are in %s", self._home / "logs")
        with httpx.Client(base_url=self.url, trust_env=False, timeout=None) as api:
            self._wait_until(lambda: api.get("/api/v2/version").is_success)
            login = api.post("/auth/token", json={"username": USER, "password": self.password}).raise_for_status()
            api.headers["Authorization"] = f"Bearer {login.json()['access_token']}"
            for name, pool in pools(self._settings).items():
                if api.get(f"/api/v2/pools/{name}").is_error:
                    api.post("/api/v2/pools", json={"name": name, **pool}).raise_for_status()
            self._wait_until(lambda: self._dags_parsed(api))

    def _dags_parsed(self, api: httpx.Client) -> bool:
        ours = {"dag_id_pattern": f"{self._settings.airflow.prefix}_"}
        if api.get("/api/v2/dags", params=ours).json()["total_entries"] >= _DAGS + self._settings.hourly.enabled:
            return True
        for fault in api.get("/api/v2/importErrors").json()["import_errors"]:
            raise InstallcastError(f"Airflow cannot read {fault['filename']}: {fault['stack_trace'].splitlines()[-1]}")
        return False

    def _wait_until(self, ready: Callable[[], bool]) -> None:
        while True:
            with suppress(httpx.TransportError):
                if ready():
                    return
            self._pause()

    def _pause(self) -> None:
        time.sleep(1)
        for service in self._services:
            service.check_alive()

    def _redeploy(self) -> None:
        try:
            settings = load_settings(self._settings.file)
            started = self._settings
            if (settings.workspace, settings.airflow.prefix) != (started.workspace, started.airflow.prefix):
                raise InputError("start again to change the workspace or the prefix")
            deploy(settings, self._home, Path(sys.executable))
            logger.info("the settings changed, and the DAGs follow")
        except InputError as error:
            logger.warning("the DAGs stay as they were: %s", error)

    def _environment(self) -> dict[str, str]:
        options = {
            "api__host": HOST,
            "api__port": self._port,
            "api__base_url": self.url,
            "api__instance_name": "installcast",
            "api_auth__jwt_secret": self._token_secret,
            "core__dags_are_paused_at_creation": False,
            "core__dags_folder": self._home / "dags",
            "core__plugins_folder": self._home / "plugins",
            "core__load_examples": False,
            "core__parallelism": 4,
            "core__simple_auth_manager_passwords_file": self._home / "passwords.json",
            "database__sql_alchemy_conn": f"sqlite:///{self._home / 'airflow.db'}?timeout=60",
            "logging__base_log_folder": self._home / "logs",
            # A file that changes is parsed again at once, and nothing else can change a DAG.
            "dag_processor__min_file_process_interval": 3600,
            "dag_processor__parsing_processes": 1,
            "dag_processor__print_stats_interval": 0,
            "scheduler__orphaned_tasks_check_interval": 15,  # restarts the tasks that a stop interrupted
            "scheduler__scheduler_idle_sleep_time": 0.3,  # each task of a chain waits for its next loop
            # A worker often sleeps for one such interval after its task has ended.
            "workers__min_heartbeat_interval": 1,
            "workers__max_failed_heartbeats": 15,  # as many seconds as by default
            # Training shares its cores with Airflow, which may then be slow without being dead.
            "workers__execution_api_timeout": 60,
            "core__dagbag_import_timeout": 120,
            "dag_processor__dag_file_processor_timeout": 180,
        }
        # The shell may describe another Airflow, whose database this one must not touch.
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW__", "AIRFLOW_CONFIG"))
        }
        return inherited | {
            "AIRFLOW_HOME": str(self._home),
            "no_proxy": ",".join(filter(None, [HOST, os.environ.get("no_proxy", os.environ.get("NO_PROXY"))])),
            **{f"AIRFLOW__{name.upper()}": str(value) for name, value in options.items()},
        }
