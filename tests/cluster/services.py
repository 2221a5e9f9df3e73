"""Postgres, Redis and an S3 store as plain processes on loopback, from PATH or from what .ci/services installed."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest

ROOT = Path(__file__).parents[2]
HOST = "127.0.0.1"
BUCKET = "installcast"


def program(name):
    found = shutil.which(name, path=os.pathsep.join([str(ROOT / ".services" / "bin"), os.environ["PATH"]]))
    return found or pytest.skip(f"{name} is not on PATH; .ci/services installs it")


def free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


class Process:
    """A program that is killed, with all that it started, at the end of a `with` block."""

    def __init__(self, command, log, **options):
        self.log = log
        with log.open("ab") as output:
            self._popen = subprocess.Popen(
                list(map(str, command)), stdout=output, stderr=output, start_new_session=True, **options
            )

    def __enter__(self):
        return self

    def __exit__(self, *_error):
        self.kill()

    def family(self):
        if self._popen.poll() is not None:
            return []
        parent = psutil.Process(self._popen.pid)
        return [parent, *parent.children(recursive=True)]

    def kill(self):
        """As when the machine loses power: no process gets to say goodbye."""
        family = self.family()
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
        self._popen.wait()

    def finish(self):
        assert self._popen.wait() == 0, self.log.read_text()[-3000:]

    def wait_for(self, ready, seconds=600):
        """The limit only keeps a broken run from hanging."""
        deadline = time.monotonic() + seconds
        while True:
            with suppress(OSError, httpx.TransportError):
                if ready():
                    return
            assert self._popen.poll() is None and time.monotonic() < deadline, self.log.read_text()[-3000:]
            time.sleep(0.2)

    def says(self, text):
        self.wait_for(lambda: text in self.log.read_text())


def s3_environment(port, key="test", secret="test"):
    return {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "NO_PROXY": HOST,
    }


def use_only(environment, monkeypatch):
    """Replace the developer's own AWS_* variables, so that no test can reach a real account."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)


@contextmanager
def s3_store(folder):
    """Yield the variables that lead a client to SeaweedFS, which holds one empty bucket."""
    weed, secret = program("weed"), secrets.token_hex(8)
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    # The right to make buckets is left out, or a write to a missing one would create it.
    user = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": secret}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user | {"actions": ["Read", "Write", "List"]}]}))
    command = [
        *(weed, "server", f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false"),
        *("-master.peers=none", "-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=0"),
        *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=f.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with (
        Process(command, folder / "s3.log", cwd=folder, env={"HOME": str(folder)}) as store,
        httpx.Client(trust_env=False, timeout=60) as http,
    ):
        store.wait_for(lambda: http.post(f"http://{HOST}:{ports['filer.port']}/buckets/{BUCKET}/").is_success)
        store.wait_for(lambda: http.get(f"http://{HOST}:{ports['s3.port']}/healthz").is_success)
        yield s3_environment(ports["s3.port"], secret=secret)


@contextmanager
def redis(folder):
    """Yield its URL."""
    (port,), password = free_ports(1), secrets.token_hex(8)
    command = [program("redis-server"), "--bind", HOST, "--port", port, "--requirepass", password, "--save", ""]
    with Process(command, folder / "redis.log", cwd=folder) as server:
        server.says("Ready to accept connections")
        yield f"redis://:{password}@{HOST}:{port}/0"


@contextmanager
def postgres(folder):
    """Yield `USER:PASSWORD@HOST:PORT/DATABASE`."""
    initdb, server, (port,), password = program("initdb"), program("postgres"), free_ports(1), secrets.token_hex(8)
    # Postgres refuses root, and no other user may enter pytest's folders.
    with tempfile.TemporaryDirectory(prefix="postgres") as home:
        options = {"cwd": home}
        if os.geteuid() == 0:
            shutil.chown(home, "nobody")
            options |= {"user": "nobody", "group": 65534, "extra_groups": []}
        Path(home, "password").write_text(password)
        create = [initdb, "-D", "data", "-U", "airflow", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8"]
        try:
            Process([*create, "--no-locale", "--no-sync"], folder / "initdb.log", **options).finish()
        except PermissionError:
            pytest.skip(f"Postgres refuses root, and the user nobody may not run {initdb}")
        command = [server, "-D", "data", "-h", HOST, "-p", port, "-k", "", "-F"]
        with Process(command, folder / "postgres.log", **options) as database:
            database.says("ready to accept connections")
            yield f"airflow:{password}@{HOST}:{port}/postgres"
