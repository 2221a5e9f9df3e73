"""Running the service in one process or several."""

import ipaddress
import logging
import os
import socket
import tempfile

import uvicorn
from fastapi import FastAPI

from installcast.lake import Project
from installcast.schema.errors import InputError
from installcast.serving.metrics import SHARED_COUNTERS
from installcast.serving.ranker import Ranker
from installcast.serving.service import create_app

logger = logging.getLogger(__name__)

TOKEN = "INSTALLCAST_SERVING_TOKEN"
_WORKERS_CONFIG = "INSTALLCAST_WORKERS_CONFIG"
_WORKER_PATIENCE_SECONDS = 60  # a worker that is loading large tables is slow to answer its supervisor


def serve(project: Project, host: str, port: int, workers: int) -> None:
    """Until SIGINT or SIGTERM. Whatever would stop every worker is raised here, before any starts."""
    address = _free_address(host, port)
    ranker = Ranker(project)
    if not ipaddress.ip_address(address).is_loopback and not os.environ.get(TOKEN):
        logger.warning("anyone who can reach %s may ask for scores and bids; set %s to require a token", host, TOKEN)
    logger.info("serving on http://%s:%s; the routes are in /openapi.json", f"[{host}]" if ":" in host else host, port)
    if workers == 1:
        uvicorn.run(_app(project, ranker), host=host, port=port, log_level="warning", access_log=False)
        return
    ranker.close()
    del ranker
    with tempfile.TemporaryDirectory(prefix="installcast-metrics-") as counters:
        os.environ.update({_WORKERS_CONFIG: str(project.settings.file), SHARED_COUNTERS: counters})
        uvicorn.run(
            f"{__name__}:worker_app",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            log_level="warning",
            access_log=False,
            timeout_worker_healthcheck=_WORKER_PATIENCE_SECONDS,
        )


def worker_app() -> FastAPI:
    project = Project.open(os.environ[_WORKERS_CONFIG])
    return _app(project, Ranker(project))


def _app(project: Project, ranker: Ranker) -> FastAPI:
    return create_app(ranker, project.settings.serving, os.environ.get(TOKEN))


def _free_address(host: str, port: int) -> str:
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return str(probe.getsockname()[0])
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise InputError(f"cannot listen on {host}:{port}: {cause}; choose another --host or --port") from None
