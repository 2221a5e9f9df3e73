"""Reading a range of past days, and then catching up once, so that many days make one candidate a vertical."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date
from typing import Any

from installcast.ingest import check_sources
from installcast.ingest.locations import find_files
from installcast.lake import EVENTS, Project
from installcast.schema.days import day_key
from installcast.schema.errors import InputError
from installcast.status.failures import all_failures_recorded
from installcast.tasks.ingest import ingest
from installcast.tasks.run import read_and_catch_up
from installcast.tasks.status import attention


def backfill(project: Project, first: date, last: date, concurrency: int = 2) -> dict[str, Any]:
    """Models are trained as of the newest stored day, so an old range never puts an old model in service."""
    if last < first:
        raise InputError(f"--to {day_key(last)} is before --from {day_key(first)}")
    check_sources(project)
    jobs = [(source, day) for source in project.settings.sources for day in _days_to_read(project, source, first, last)]
    if not any(source in project.settings.logs.named for source, _ in jobs):
        raise project.settings.error("logs", f"no log has a file from {day_key(first)} to {day_key(last)}")
    with all_failures_recorded(project), ThreadPoolExecutor(concurrency) as pool:
        summary = read_and_catch_up(project, lambda: list(pool.map(lambda job: ingest(project, *job), jobs)))
    return summary | attention(project) | {"notes": [*_unfilled(project, first, last), *summary["notes"]]}


def _days_to_read(project: Project, source: str, first: date, last: date) -> list[date | None]:
    """None stands for all the files of a source whose path holds no day."""
    if not project.settings.sources[source].by_day:
        return [None]
    days = sorted({file.day for file in find_files(project.settings, source) if file.day})
    if source in project.settings.tables.named and days:
        # A table may be copied less often than daily, and its oldest copy stands in for the days before it.
        first = max((day for day in days if day <= first), default=days[0])
        last = max(first, last)
    return [day for day in days if first <= day <= last]


def _unfilled(project: Project, first: date, last: date) -> list[str]:
    lake, main = project.lake, EVENTS.path(project.settings.main_name)
    stored = [lake.manifest(main, day) for day in lake.days(main) if first <= day <= last]
    asked, cleaned = (last - first).days + 1, sum(manifest.cleaned for manifest in stored if manifest)
    name, notes = project.settings.main_name, []
    if len(stored) < asked:
        notes.append(f"there are no {name} for {asked - len(stored):,} of the {asked:,} days; see `installcast status`")
    if cleaned:
        notes.append(f"`installcast clean` has closed {cleaned:,} of the {asked:,} days, and they stay as they were")
    return notes
