"""Reading a source's new and changed files."""

import logging
from collections.abc import Iterable
from datetime import date
from typing import Any

from installcast.ingest import FILES, file_steps, find_files, whole_files
from installcast.lake import Project, Step
from installcast.planner import build

logger = logging.getLogger(__name__)


def ingest(project: Project, source: str, day: date | None = None) -> dict[str, Any]:
    return ingest_sources(project, [source], day)


def ingest_sources(project: Project, sources: Iterable[str], day: date | None = None) -> dict[str, Any]:
    steps = [step for source in sources for step in _steps(project, source, day)]
    if unread := [step for step in steps if not project.lake.fresh(step)]:
        names = ", ".join(dict.fromkeys(map(FILES.scope, unread)))
        logger.info("reading %d file%s of %s", len(unread), "s" * (len(unread) > 1), names)
        build(project, [unread])
    return {"files": len(steps)}


def _steps(project: Project, source: str, day: date | None) -> list[Step]:
    settings = project.settings
    if marker := settings.sources[source].marker:
        held = {file.day for file in find_files(settings, source)} - {
            file.day for file in whole_files(settings, source)
        }
        for unmarked in sorted(each for each in held if each and day in (None, each)):
            logger.warning("%s of %s is not read until it has its marker, %s", unmarked, source, marker)
    return file_steps(project, source, [day] if day else None)
