"""Running the service in one process or several."""

import ipaddress
import logging
import os
import shutil
import socket
import sys
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI

from installcast.lake import Project
from installcast.schema.errors import InputError
from installcast.serving.mapped_files import MappedFiles, remove_abandoned_folders, service_folder
from installcast.serving.metrics import SHARED_COUNTERS
from installcast.serving.protocol import ScoringProtocol
from installcast.serving.ranker import Ranker
from installcast.serving.service import create_app

logger = logging.getLogger(__name__)

TOKEN = "INSTALLCAST_SERVING_TOKEN"
UVICORN_OPTIONS: dict[str, Any] = {
    "http": ScoringProtocol,
    "log_level": "warning",
    "access_log": False,
    "proxy_headers": False,
    "server_header": False,
}


def serve(project: Project, host: str, port: int, workers: int) -> None:
    """Until SIGINT or SIGTERM. Whatever would stop every worker is raised here, before any starts."""
    address = _free_address(host, port)
    remove_abandoned_folders()
    if workers == 1:
        ranker = Ranker(project)
        _announce(address, host, port)
        uvicorn.run(app_of(project, ranker), host=host, port=port, **UVICORN_OPTIONS)
        return
    folder = service_folder()
    try:
        files = mapped_files(project, folder)
        Ranker(project, copies=files).close()  # which leaves its files for the workers
        _announce(address, host, port)
        (folder / "metrics").mkdir()
        os.set_inheritable(files.lock, True)
        arguments = map(str, (project.settings.file, folder, host, port, workers))
        command = [sys.executable, "-P", "-m", "installcast.serving.workers", *arguments]
        os.execve(sys.executable, command, os.environ | {SHARED_COUNTERS: str(folder / "metrics")})
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def mapped_files(project: Project, folder: Path) -> MappedFiles:
    return MappedFiles(folder, project.settings.model_dump_json())


def app_of(project: Project, ranker: Ranker) -> FastAPI:
    return create_app(ranker, project.settings.serving, os.environ.get(TOKEN))


def _announce(address: str, host: str, port: int) -> None:
    if not ipaddress.ip_address(address).is_loopback and not os.environ.get(TOKEN):
        logger.warning("anyone who can reach %s may ask for scores and bids; set %s to require a token", host, TOKEN)
    logger.info("serving on http://%s:%s; the routes are in /openapi.json", f"[{host}]" if ":" in host else host, port)


def _free_address(host: str, port: int) -> str:
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return str(probe.getsockname()[0])
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise InputError(f"cannot listen on {host}:{port}: {cause}; choose another --host or --port") from None
