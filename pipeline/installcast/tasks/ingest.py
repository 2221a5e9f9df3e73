"""Reading a source's new and changed files."""

from datetime import date
from typing import Any

from installcast.ingest import file_steps
from installcast.lake import Project
from installcast.tasks.planner import build


def ingest(project: Project, source: str, day: date | None = None) -> dict[str, Any]:
    return {"files": len(build(project, [file_steps(project, source, day)]))}
