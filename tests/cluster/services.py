"""Postgres, Redis and object stores as plain processes on loopback, from PATH or from what .ci/services installed."""

import base64
import hmac
import os
import re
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
import yaml

ROOT = Path(__file__).parents[2]
HOST = "127.0.0.1"
BUCKET = "installcast"


def program(name):
    found = shutil.which(name, path=os.pathsep.join([str(ROOT / ".services" / "bin"), os.environ["PATH"]]))
    return found or pytest.skip(f"{name} is not on PATH; docs/cluster.md says how to install it")


def free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def answers(url):
    return httpx.get(url, trust_env=False, timeout=60).is_success


def listeners(processes):
    """The addresses on which they listen."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            sockets = process.net_connections()
            yield from (found.laddr.ip.removeprefix("::ffff:") for found in sockets if found.status == "LISTEN")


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

    def succeeds(self):
        return self._popen.wait() == 0

    def finish(self):
        assert self.succeeds(), self.log.read_text()[-3000:]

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


def s3_environment(port, secret="test"):
    return {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_ACCESS_KEY_ID": "installcast",
        "AWS_SECRET_ACCESS_KEY": secret,
        "NO_PROXY": HOST,
    }


def use_only(environment, monkeypatch):
    """Replace the developer's own variables, so that no test can reach a real account."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "GCE_", "AZURE_"))]:
        monkeypatch.delenv(name)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)


@contextmanager
def s3_store(folder):
    """Yield the variables that lead a client to SeaweedFS, as docker-compose.yml runs it, with one empty bucket."""
    weed, services = program("weed"), yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    public, *ports = free_ports(1 + len(names))
    ports = dict(zip(names, ports, strict=True))
    variables = s3_environment(public, secrets.token_hex(8))
    options = {"cwd": folder, "env": variables | {"HOME": str(folder)}}
    own = services["seaweedfs"]["command"]
    assert set(re.findall(r"\d+\.\d+\.\d+\.\d+", own)) == {HOST}
    server = [
        *(weed, "server", *own.split(), f"-dir={folder}"),  # of two values for a flag, the last counts
        *("-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=0"),
        *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    socat, listen, target = services["s3"]["command"]
    listen = listen.replace("8333", str(public)).replace("0.0.0.0", HOST)
    forwarder = [program(socat), listen, target.replace("8334", str(ports["s3.port"]))]
    with Process(server, folder / "s3.log", **options) as store, Process(forwarder, folder / "socat.log"):
        store.wait_for(lambda: answers(f"{variables['AWS_ENDPOINT_URL']}/healthz"))
        assert set(listeners(store.family())) == {HOST}
        shell = [weed, "shell", f"-master={HOST}:{ports['master.port']}.{ports['master.port.grpc']}"]
        subprocess.run(
            shell, input=f"s3.bucket.create -name {BUCKET}\n", text=True, check=True, capture_output=True, **options
        )
        yield variables


@contextmanager
def azure_store(folder):
    """Yield the variables that lead a client to Azurite, which holds one empty container."""
    (port,), key = free_ports(1), secrets.token_bytes(32)
    variables = {
        "AZURE_STORAGE_ENDPOINT": f"http://{HOST}:{port}/installcast",
        "AZURE_STORAGE_ACCOUNT_NAME": "installcast",
        "AZURE_STORAGE_ACCOUNT_KEY": base64.b64encode(key).decode(),
        "NO_PROXY": HOST,
    }
    command = [program("azurite-blob"), "--blobHost", HOST, "--blobPort", port, "--inMemoryPersistence", "--silent"]
    command += ["--disableTelemetry", "--skipApiVersionCheck"]
    own = {"PATH": os.environ["PATH"], "AZURITE_ACCOUNTS": f"installcast:{variables['AZURE_STORAGE_ACCOUNT_KEY']}"}
    with Process(command, folder / "azurite.log", cwd=folder, env=own) as server:
        server.says("successfully listens")
        grant = {"sp": "cw", "ss": "b", "srt": "c", "se": "2099-01-01T00:00:00Z", "sv": "2019-12-12"}
        signed = "installcast\n{sp}\n{ss}\n{srt}\n\n{se}\n\n\n{sv}\n".format(**grant).encode()
        query = grant | {"sig": base64.b64encode(hmac.digest(key, signed, "sha256")).decode(), "restype": "container"}
        httpx.put(f"{variables['AZURE_STORAGE_ENDPOINT']}/{BUCKET}", params=query, trust_env=False).raise_for_status()
        yield variables


@contextmanager
def redis(folder, password):
    """Yield its host and port."""
    (port,) = free_ports(1)
    command = [program("redis-server"), "--bind", HOST, "--port", port, "--requirepass", password, "--save", ""]
    with Process(command, folder / "redis.log", cwd=folder) as server:
        server.says("Ready to accept connections")
        yield f"{HOST}:{port}"


@contextmanager
def postgres(folder, password):
    """Yield the host, port and database of the user airflow."""
    initdb, server, (port,) = program("initdb"), program("postgres"), free_ports(1)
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
            yield f"{HOST}:{port}/postgres"
