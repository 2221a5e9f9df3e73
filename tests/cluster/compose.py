"""docker-compose.yml as Compose reads it, and its services as plain processes on loopback."""

import base64
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.cluster.services import HOST, ROOT, Process, answers, free_ports, postgres, program, redis

SECRETS = (
    *("POSTGRES_PASSWORD", "REDIS_PASSWORD", "S3_SECRET"),
    *("AIRFLOW_PASSWORD", "AIRFLOW_API_SECRET", "AIRFLOW_JWT_SECRET", "AIRFLOW_FERNET_KEY"),
)


def new_secrets():
    return {name: base64.b64encode(secrets.token_bytes(32), b"ab").decode() for name in SECRETS}


def compose_config(variables, *options):
    command = [program("docker-compose"), "--env-file", os.devnull, "config", *options]
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True, check=False)


def read_services(variables):
    return json.loads(compose_config(variables, "--format", "json").stdout)["services"]


class Stack(ExitStack):
    """Runs the file's own commands and variables, with its hosts, ports and folders replaced."""

    def __init__(self, folder, project, s3):
        super().__init__()
        self.folder, self._project, self._s3 = folder, project, s3
        self.secrets = new_secrets() | {"S3_SECRET": s3["AWS_SECRET_ACCESS_KEY"]}
        self._services = read_services(self.secrets)
        self._ports = dict(zip((8080, 8974, 5000, 8000), free_ports(4), strict=True))
        self._stores = {}

    def url(self, port):
        return f"http://{HOST}:{self._ports[port]}"

    def set_up(self):
        self._stores = {
            "postgres:5432/airflow": self.enter_context(postgres(self.folder, self.secrets["POSTGRES_PASSWORD"])),
            "redis:6379": self.enter_context(redis(self.folder, self.secrets["REDIS_PASSWORD"])),
            "http://s3:8333": self._s3["AWS_ENDPOINT_URL"],
        }
        self.start("setup").finish()

    def start(self, service, *options, name=None):
        return self._run(service, name or service, [*self._services[service]["command"], *options], "log")

    def wait_until_healthy(self, service, process, name=None):
        kind, *check = self._services[service]["healthcheck"]["test"]
        if check[0] == "curl":
            process.wait_for(lambda: answers(self._localize(check[-1], service)))
        else:
            check = ["sh", "-c", check[0].replace("$$(hostname)", name)] if kind == "CMD-SHELL" else check
            process.wait_for(lambda: self._run(service, name or service, check, "health").succeeds())

    def _run(self, service, name, command, suffix):
        """Each process has a folder of its own, with a copy of what `setup` deployed."""
        home = self.folder / name
        if name != "setup" and not home.exists():
            shutil.copytree(self.folder / "setup", home, ignore=shutil.ignore_patterns("cache", "logs", "airflow.cfg"))
        home.mkdir(exist_ok=True)
        given = self._services[service].get("environment", {})
        environment = {key: value for key, value in os.environ.items() if not key.startswith(("AIRFLOW", "AWS_"))} | {
            **{key: self._localize(value, name) for key, value in given.items()},
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "NO_PROXY": HOST,
            "INSTALLCAST_CACHE": str(home / "cache"),
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "AIRFLOW_HOME": str(home),
            **{f"AIRFLOW__{key.upper()}": str(value) for key, value in self._airflow_options().items()},
        }
        command = [self._localize(word, name) for word in command]
        return self.enter_context(Process(command, self.folder / f"{name}.{suffix}", cwd=home, env=environment))

    def _airflow_options(self):
        return {
            "api__host": HOST,
            "api__port": self._ports[8080],
            "scheduler__scheduler_health_check_server_host": HOST,
            "scheduler__scheduler_health_check_server_port": self._ports[8974],
            "scheduler__task_instance_heartbeat_timeout": 20,  # by default a dead worker is missed after 5 minutes
            "scheduler__task_instance_heartbeat_timeout_detection_interval": 2,
            "core__hostname_callable": "os.getcwd",
            # All of them share this machine's cores.
            "celery__sync_parallelism": 1,
            "celery__worker_concurrency": 1,
            "dag_processor__min_file_process_interval": 3600,
            "dag_processor__parsing_processes": 1,
        }

    def _localize(self, text, name):
        if text.isdigit():
            return str(self._ports.get(int(text), text))
        hosts = ("api-server", "localhost", HOST)
        replacements = {
            **{f"http://{host}:{port}": self.url(port) for host in hosts for port in self._ports},
            **self._stores,
            "0.0.0.0": HOST,
            "/project/": f"{self._project}/",
            "/opt/mlflow": str(self.folder / name),
            "$$": "$",
        }
        return re.sub("|".join(map(re.escape, replacements)), lambda found: replacements[found[0]], text)
