"""Airflow's long-running processes: starting them, noticing when one dies, and leaving none behind."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from installcast.schema.errors import InstallcastError

_GRACE_SECONDS = 5


class Service:
    def __init__(self, arguments: list[str], home: Path, environment: Mapping[str, str]) -> None:
        """Start `airflow ARGUMENTS`, with its output in a file of its own."""
        self._name = arguments[0]
        self._log = home / "logs" / f"{self._name}.log"
        self._log.parent.mkdir(exist_ok=True)
        with self._log.open("wb") as log:
            # In its own session, Ctrl-C reaches it only through `stop`, and so in the right order.
            self._process = subprocess.Popen(
                [sys.executable, "-m", "airflow", *arguments],
                cwd=home,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def wait(self) -> None:
        if self._process.wait():
            raise self._failure()

    def check_alive(self) -> None:
        if self._process.poll() is not None:
            raise self._failure()

    def stop(self, gently: bool) -> None:
        """End the process and all below it. Tasks are safe to kill, and if asked `gently` they report a failure."""
        family = self._family()
        if gently:
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_GRACE_SECONDS)
        for process in dict.fromkeys([*family, *self._family()]):  # parents first, so none sees its child die
            with suppress(psutil.NoSuchProcess):
                process.kill()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)  # the workers of a service that had died
        self._process.wait()

    def _family(self) -> list[psutil.Process]:
        if self._process.poll() is not None:
            return []
        parent = psutil.Process(self._process.pid)
        return [parent, *parent.children(recursive=True)]

    def _failure(self) -> InstallcastError:
        return InstallcastError(f"airflow {self._name} ended with code {self._process.returncode}; see {self._log}")
