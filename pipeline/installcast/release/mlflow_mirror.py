"""MLflow's mirror of the models' records and of the release log. No decision reads it, and none waits for it."""

import fcntl
import json
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from installcast.lake import Project
from installcast.lake.journal import journal_of, read_document
from installcast.registry import ReleaseEntry, ReleaseLog
from installcast.release.records import GATES, model_record
from installcast.schema.hashing import fingerprint

if TYPE_CHECKING:
    from installcast.release.mlflow_store import MlflowStore

logger = logging.getLogger(__name__)

# MLflow's own defaults retry an absent server for minutes.
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def mirror(project: Project) -> None:
    """Copy what MLflow lacks, which after an outage is all that it missed. With nothing to copy, it is not imported."""
    _update(project, _catch_up)


def prepare_mirror(project: Project) -> None:
    """Make the workspace's own database if it has none, which takes MLflow seconds."""
    if not (project.settings.tracking_uri or (project.folder / "mlflow" / "mlflow.db").exists()):
        _update(project, _make_database)


def _update(project: Project, write: Callable[[Project, Path], None]) -> None:
    if not project.settings.release.mlflow:
        return
    folder = project.folder / "mlflow"
    try:
        folder.mkdir(exist_ok=True)
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            write(project, folder)
    except Exception as error:  # its stores raise errors of every library below them
        cause = str(error).strip().partition("\n")[0][:200]
        logger.warning("MLflow was not updated, and will catch up in a later run: %s: %s", type(error).__name__, cause)


@contextmanager
def _store(project: Project, folder: Path) -> Iterator["MlflowStore"]:
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    with warnings.catch_warnings(action="ignore"):
        from installcast.release.mlflow_store import MlflowStore

        yield MlflowStore(project, folder)


def _make_database(project: Project, folder: Path) -> None:
    _progress_file(project, folder).unlink(missing_ok=True)  # it tells of a database that is gone
    with _store(project, folder):
        pass


def _progress_file(project: Project, folder: Path) -> Path:
    return folder / f"mirrored-{fingerprint(project.settings.tracking_uri)}.json"


def _catch_up(project: Project, folder: Path) -> None:
    uri, storage = project.settings.tracking_uri, project.lake.storage
    progress = _progress_file(project, folder)
    kept = progress.exists() and (uri or (folder / "mlflow.db").exists())
    done = set(json.loads(progress.read_text() or "[]")) if kept else set()
    # Releases are listed first, so that each one's record is in the second list.
    releases = [key for key in storage.keys("releases") if journal_of(key) == "releases" and key not in done]
    records = [key for key in storage.keys(f"manifests/{GATES.path()}") if journal_of(key) and key not in done]
    if not (records or releases):
        return
    with _store(project, folder) as store:
        try:
            for key in records:
                if record := model_record(project, key.split("/")[-2]):
                    store.put_record(record)
                done.add(key)
            entries = [read_document(storage, key, ReleaseEntry) for key in releases]
            for entry in entries:
                store.put_release(entry)
            # From the log as it is now, since another worker may have mirrored later entries already.
            for vertical in {entry.vertical for entry in entries}:
                store.put_state(vertical, ReleaseLog(project.lake).state(vertical))
            done.update(releases)
        finally:
            progress.with_suffix(".new").write_text(json.dumps(sorted(done)))
            progress.with_suffix(".new").replace(progress)
