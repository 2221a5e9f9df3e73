"""Starting `installcast serve` on loopback, and sending it requests while its champion changes."""

import asyncio
import json
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

import httpx
import numpy as np
import psutil

from installcast.lake import Project
from installcast.registry import Release, ReleaseLog, VerticalState
from tests.serving.storing import set_state

HOST = "127.0.0.1"
_PATIENCE_SECONDS = 180


@dataclass(frozen=True)
class Service:
    port: int
    process: psutil.Process

    def processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self.processes())


@dataclass
class _Phase:
    """The answers since `version` became the champion."""

    version: str
    began: float = field(default_factory=time.perf_counter)
    latencies: list[float] = field(default_factory=list)
    versions: Counter[str] = field(default_factory=Counter)
    last_other: float = 0  # seconds until the last answer of any other version
    in_a_row: int = 0
    failed: int = 0

    def record(self, sent: float, version: str) -> None:
        now = time.perf_counter()
        self.latencies.append(now - sent)
        self.versions[version] += 1
        self.in_a_row = self.in_a_row + 1 if version == self.version else 0
        self.last_other = self.last_other if self.in_a_row else now - self.began

    def metrics(self, ended: float) -> dict[str, Any]:
        return {
            "requests_per_second": len(self.latencies) / (ended - self.began),
            "p50_ms": 1000 * np.median(self.latencies),
            "p99_ms": 1000 * np.quantile(self.latencies, 0.99),
            "max_ms": 1000 * max(self.latencies),
            "answered_by": dict(self.versions),
            "seconds_to_take_up": self.last_other,
        }


@contextmanager
def running_service(project: Project, workers: int) -> Iterator[Service]:
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    command = ["installcast", "serve", project.settings.file, "--port", str(port), "--workers", str(workers)]
    with subprocess.Popen([sys.executable, "-m", *command], stdout=subprocess.DEVNULL) as service:
        try:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not _is_up(port):
                if service.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError("the service did not start")
                time.sleep(0.2)
            yield Service(port, psutil.Process(service.pid))
        finally:
            service.terminate()


def load(
    project: Project,
    service: Service,
    requests: Sequence[dict[str, Any]],
    newer: Release,
    connections: int,
    seconds: float,
) -> dict[str, Any]:
    """Three phases: as it is, with `newer` promoted, and rolled back. Each lasts until its champion answers all."""
    before = ReleaseLog(project.lake).states()[newer.vertical]
    assert before.champion is not None
    states = {
        "steady": before,
        "promotion": VerticalState(champion=newer, previous=(before.champion,)),
        "rollback": before,
    }
    bodies = [json.dumps({"features": request}).encode() for request in requests]
    messages = [b"POST /v1/rank HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b" % (len(b), b) for b in bodies]
    phases: list[_Phase] = []

    async def conduct() -> dict[str, Any]:
        clients = [asyncio.create_task(_client(service.port, messages, phases)) for _ in range(connections)]
        metrics = {}
        for name, state in states.items():
            assert state.champion is not None
            cpu_before = service.cpu_seconds()
            phases.append(phase := _Phase(state.champion.version))
            await asyncio.to_thread(set_state, project, newer.vertical, state)
            await asyncio.sleep(seconds)
            while phase.in_a_row < 50 * connections and time.perf_counter() < phase.began + _PATIENCE_SECONDS:
                await asyncio.sleep(0.1)
            metrics[name] = phase.metrics(time.perf_counter())
            metrics[name]["requests_per_cpu_second"] = len(phase.latencies) / (service.cpu_seconds() - cpu_before)
        for client in clients:
            client.cancel()
        return metrics

    by_phase = asyncio.run(conduct())
    whole = _Phase("", phases[0].began, [latency for phase in phases for latency in phase.latencies])
    overall = whole.metrics(time.perf_counter())
    return {
        **{name: overall[name] for name in ("requests_per_second", "p50_ms", "p99_ms", "max_ms")},
        "requests_per_cpu_second": by_phase["steady"]["requests_per_cpu_second"],
        "requests": len(whole.latencies),
        "failed_requests": sum(phase.failed for phase in phases),
        "phases": by_phase,
    }


async def _client(port: int, messages: Sequence[bytes], phases: list[_Phase]) -> None:
    """Speaks HTTP itself, because a client library would need more of the processor than the service does."""
    while True:
        try:
            reader, writer = await asyncio.open_connection(HOST, port)
            with closing(writer):
                for message in cycle(messages):
                    sent = time.perf_counter()
                    writer.write(message)
                    head = (await reader.readuntil(b"\r\n\r\n")).lower()
                    body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
                    phases[-1].record(sent, json.loads(body)["ads"][0]["model_version"])
        except (OSError, EOFError, ValueError, LookupError):
            phases[-1].failed += 1
            await asyncio.sleep(0.01)


def _is_up(port: int) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"http://{HOST}:{port}/health", trust_env=False).is_success
    return False
