"""Tasks that failed and have not succeeded since. Without this, a run that stopped would leave no trace."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from pydantic import BaseModel

from installcast.lake import Project
from installcast.schema.errors import InstallcastError, NotReadyError
from installcast.schema.hashing import safe_name
from installcast.status.finding import Finding

_FOLDER = "cache/failures"
_LONGEST_MESSAGE = 1000


class _Failure(BaseModel, frozen=True):
    task: str
    time: datetime
    message: str


@contextmanager
def failure_recorded(project: Project, *task: str) -> Iterator[None]:
    """`task` is a name and its arguments. Success also ends the failures of the same task with more arguments."""
    try:
        yield
    except NotReadyError:
        raise
    except Exception as error:
        message = str(error) if isinstance(error, InstallcastError) else f"{type(error).__name__}: {error}"
        failure = _Failure(task=" ".join(task), time=datetime.now(UTC), message=message[:_LONGEST_MESSAGE])
        with suppress(Exception):  # the disk or the store may be what failed
            project.lake.storage.replace(f"{_folder(task)}/last.json", failure.model_dump_json().encode())
        raise
    forget_failures(project, *task)


@contextmanager
def all_failures_recorded(project: Project) -> Iterator[None]:
    """For a run, which does every task's work."""
    with failure_recorded(project, "run"):
        yield
    forget_failures(project)


def forget_failures(project: Project, *task: str) -> None:
    for key in project.lake.storage.keys(_folder(task)):
        project.lake.storage.delete(key)


def failure_findings(project: Project) -> Iterator[Finding]:
    for key in project.lake.storage.keys(_FOLDER):
        with suppress(FileNotFoundError, ValueError):
            failure = _Failure.model_validate_json(project.lake.storage.get(key))
            yield Finding(
                level="error",
                title="A run failed",
                subject=f"{failure.task}, at {failure.time:%Y-%m-%d %H:%M} UTC",
                detail=failure.message,
                action="Mend that, and then clear the task in Airflow or use `installcast run CONFIG`",
            )


def _folder(task: tuple[str, ...]) -> str:
    return "/".join((_FOLDER, *map(safe_name, task)))
