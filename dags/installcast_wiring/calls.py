"""Calling one of the package's tasks."""

import json
import logging
import subprocess
import tempfile
from typing import Any

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from installcast_wiring.alerts import log_wrapped
from installcast_wiring.project import PROJECT

logger = logging.getLogger(__name__)


def call(name: str, *, skip_if_not_ready: bool = False, **arguments: Any) -> Any:
    """Return the task's result. Bad input fails for good, while a crash is left to the task's retries."""
    # -E keeps Airflow's PYTHONPATH, and -P the working folder, out of the task's virtualenv.
    command = [PROJECT["python"], "-E", "-P", "-m", "installcast.tasks.call", PROJECT["config"], name]
    reply = json.loads(_run(command, json.dumps(arguments)), parse_constant=lambda _: None)  # an XCom cannot hold NaN
    if "error" not in reply:
        return reply["result"]
    if skip_if_not_ready and reply["not_ready"]:
        raise AirflowSkipException(reply["error"])
    raise AirflowFailException(reply["error"])


def _run(command: list[str], request: str) -> bytes:
    with tempfile.TemporaryFile("w+") as question, tempfile.TemporaryFile() as reply:
        question.write(request)
        question.seek(0)
        with subprocess.Popen(command, stdin=question, stdout=reply, stderr=subprocess.PIPE) as process:
            last_line = ""
            try:
                for line in process.stderr or ():
                    logger.info("%s", last_line := line.decode(errors="replace").rstrip())
                process.wait()
            finally:
                process.kill()  # when the time limit interrupts the wait
        if process.returncode:
            raise RuntimeError(f"{command[-1]} crashed with code {process.returncode}: {last_line}")
        reply.seek(0)
        return reply.read()


def call_once(name: str, **arguments: Any) -> Any:
    """For a person's action, which a retry or a clear must not repeat. Logs what it did."""
    instance = get_current_context()["ti"]
    result = call(
        name, request=f"{instance.dag_id}/{instance.run_id}/{instance.task_id}/{instance.map_index}", **arguments
    )
    log_wrapped(result["summary"])
    return result
