"""A day's files: which are there, and taking them in."""

from datetime import date
from typing import Any

from installcast.ingest import FILES, file_steps, find_files, whole_files
from installcast.lake import Project, Step
from installcast.planner import build
from installcast.schema.days import days_between, parse_day, shift
from installcast.tasks.check import check
from installcast.tasks.ingest import ingest

# A log that has had no file for this long is an old one, and nothing waits for it.
LIVE_DAYS = 7


def find_logs(project: Project, day: date) -> dict[str, Any]:
    """Say which sources have the day's files, which logs are still expected, and which have only late files."""
    settings = project.settings
    present = [
        source for source in settings.sources if any(file.day in (None, day) for file in whole_files(settings, source))
    ]
    recent = days_between(shift(day, -LIVE_DAYS), day)
    awaited = [
        log
        for log in settings.logs.named
        if log not in present and any(file.day in recent for file in find_files(settings, log))
    ]
    # A log with no {day} in its path is there on every day, and so says nothing about this one.
    telling = [name for name, log in settings.logs.named.items() if log.by_day] or settings.logs.named
    return {
        "present": present,
        "awaited": awaited,
        "late": [source for source in settings.sources if source not in present and _late_files(project, source, day)],
        "any_log": any(log in present for log in telling),
        "main_log": settings.main_name in present,
    }


def take_in(project: Project, source: str, day: date | None = None, late: bool = False) -> dict[str, Any]:
    """Ingest a source's files of the day, or all of them, and check what they hold. `late` adds earlier days' files."""
    files = build(project, [_late_files(project, source, day)]) if day and late else []
    ingest(project, source, day)
    earlier = {parse_day(key) for file in files for key in FILES.result(file).parts.get(source, ())} - {day}
    checked = [check(project, source, each) for each in (*sorted(earlier), day)]
    return {key: [entry for result in checked for entry in result[key]] for key in ("days", "blocked")}


def _late_files(project: Project, source: str, day: date) -> list[Step]:
    """The new and changed files of the `max_delay_days` before `day`."""
    if not project.settings.sources[source].by_day:
        return []
    days = days_between(shift(day, -project.settings.attribution.max_delay_days), shift(day, -1))
    return [step for step in file_steps(project, source, days) if not project.lake.fresh(step)]
