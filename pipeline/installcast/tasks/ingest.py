"""Reading a source's new and changed files."""

import logging
from datetime import date
from typing import Any

from installcast.ingest import file_steps, find_files, whole_files
from installcast.lake import Project
from installcast.planner import build

logger = logging.getLogger(__name__)


def ingest(project: Project, source: str, day: date | None = None) -> dict[str, Any]:
    settings = project.settings
    if marker := settings.sources[source].marker:
        held = {file.day for file in find_files(settings, source)} - {
            file.day for file in whole_files(settings, source)
        }
        for unmarked in sorted(each for each in held if each and day in (None, each)):
            logger.warning("%s of %s is not read until it has its marker, %s", unmarked, source, marker)
    steps = file_steps(project, source, [day] if day else None)
    if unread := [step for step in steps if not project.lake.fresh(step)]:
        logger.info("reading %d file%s of %s", len(unread), "s" * (len(unread) > 1), source)
        build(project, [unread])
    return {"files": len(steps)}
