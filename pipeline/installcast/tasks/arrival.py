"""A day's files: which are there, and taking them in."""

from datetime import date
from typing import Any

from installcast.ingest import files_present
from installcast.lake import Project
from installcast.schema.days import days_between, shift
from installcast.tasks.check import check
from installcast.tasks.ingest import ingest

# A log that has had no file for this long is an old one, and nothing waits for it.
LIVE_DAYS = 7


def find_logs(project: Project, day: date) -> dict[str, Any]:
    """Say which sources have files for the day, which logs are still expected, and whether the main log is there."""
    settings = project.settings
    present = [source for source in settings.sources if files_present(project, source, day)]
    recent = days_between(shift(day, -LIVE_DAYS), shift(day, -1))
    awaited = [
        log
        for log in settings.logs.named
        if log not in present and any(files_present(project, log, earlier) for earlier in recent)
    ]
    # A log with no {day} in its path is there on every day, and so says nothing about this one.
    telling = [name for name, log in settings.logs.named.items() if log.by_day] or settings.logs.named
    return {
        "present": present,
        "awaited": awaited,
        "any_log": any(log in present for log in telling),
        "main_log": settings.main_name in present,
    }


def take_in(project: Project, source: str, day: date | None = None) -> dict[str, Any]:
    """Ingest a source's files of the day, or all of them, and check what they hold."""
    ingest(project, source, day)
    return check(project, source, day)
