"""The process that supervises several workers, which `serve` turns into.

It imports all that they need and then forks them, so they share that memory too. Forking is safe only because it is a
fresh process that never opens the workspace: the store's client and Arrow start threads once they are used.
"""

import gc
import multiprocessing
import shutil
import sys
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from numba.core.registry import cpu_target
from uvicorn import _subprocess

from installcast.lake import Project
from installcast.serving.ranker import Ranker
from installcast.serving.server import UVICORN_OPTIONS, app_of, mapped_files

_PATIENCE_SECONDS = 60  # a worker that is loading large tables is slow to answer its supervisor


def worker_app() -> FastAPI:
    config, folder = sys.argv[1:3]
    project = Project.open(config)
    return app_of(project, Ranker(project, copies=mapped_files(project, Path(folder))))


def main() -> None:
    _, folder, host, port, workers = sys.argv[1:]
    if sys.platform == "linux":
        _subprocess.spawn = multiprocessing.get_context("fork")  # type: ignore[assignment]
        cpu_target.target_context.refresh()  # numba imports most of itself only now
        gc.freeze()  # or a worker's first collection would write to every object, and so copy it
    try:
        options = {"host": host, "port": int(port), "workers": int(workers), **UVICORN_OPTIONS}
        uvicorn.run(f"{__name__}:worker_app", factory=True, timeout_worker_healthcheck=_PATIENCE_SECONDS, **options)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
