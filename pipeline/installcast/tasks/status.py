"""Which days are complete, stale, blocked or missing, and which models serve."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from typing import Any

from installcast.ingest import file_steps
from installcast.ingest.locations import day_in
from installcast.lake import Project
from installcast.model import load_bundle
from installcast.registry import ReleaseLog
from installcast.schema.days import UNDATED, day_key, days_between, parse_day
from installcast.schema.errors import DamagedError
from installcast.schema.roles import GLOBAL
from installcast.tasks.planner import daily_steps

# A day with several things wrong is in the first of these states.
_STATES = ("missing", "stale", "blocked", "complete")


def status(project: Project) -> dict[str, Any]:
    findings: dict[date, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    stored = project.lake.days(f"events/{project.settings.main_name}")
    for day, state, reason in _findings(project):
        findings[day][state].append(reason)
    known = [*stored, *(day for day, found in findings.items() if "missing" in found)]
    dated = [day for day in known if day != UNDATED]
    days = []
    for day in days_between(min(dated), max(dated)) if dated else sorted(set(known)):
        found = findings[day]
        if day not in stored and "missing" not in found:
            found["missing"].append(f"there are no {project.settings.main_name} for this day")
        states = [state for state in _STATES if state in found]
        reasons = list(dict.fromkeys(reason for state in states for reason in found[state]))
        days.append({"day": day_key(day), "state": states[0] if states else "complete", "reasons": reasons})
    return {"days": days, "champions": champions(project), "problems": serving_problems(project)}


def champions(project: Project) -> list[dict[str, Any]]:
    return [
        {
            "vertical": vertical,
            "version": release.version,
            "day": day_key(release.day),
            "provisional": release.provisional,
        }
        for vertical, release in ReleaseLog(project.lake).champions().items()
    ]


def serving_problems(project: Project, day: date | None = None) -> list[str]:
    """Why `predict` would refuse rows like those of the training window that ends on `day`, despite the champions."""
    log, problems = ReleaseLog(project.lake), []
    releases = log.champions()
    for vertical, release in releases.items():
        try:
            load_bundle(project.lake, release.bundle)
        except DamagedError as error:
            problems.append(
                f"{vertical}: champion {release.version} cannot be read: {error}."
                " Restore the file or roll back; otherwise the next accepted candidate replaces it"
            )
    tasks = {task for release in releases.values() for task in release.origins}
    for vertical in sorted(_verticals(project, day or date.max)):
        rows = "rows that name no vertical" if vertical == GLOBAL else vertical
        problems += [
            f"no {task.upper()} model serves {rows}: the global champion is missing, or has none"
            for task in sorted(tasks - log.serving(vertical).keys())
        ]
    return problems


def _verticals(project: Project, day: date) -> set[str]:
    """Those in the examples, with `global` where some rows name none."""
    verticals = set()
    for task in project.settings.tasks:
        if examples := project.lake.as_of(f"examples/{project.recipe}/{task}", day):
            rows = {vertical: counts["rows"] for vertical, counts in examples.facts["verticals"].items()}
            pooled = rows.pop(GLOBAL)
            verticals |= {*rows, GLOBAL} if pooled > sum(rows.values()) else {*rows}
    return verticals


def _findings(project: Project) -> Iterator[tuple[date, str, str]]:
    lake = project.lake
    yield from _unread_files(project)
    yield from _missing_outcomes(project)
    if not lake.keys(f"files/{project.settings.main_name}"):
        return
    stale_days = set()
    for step in daily_steps(project):
        manifest = lake.fresh(step)
        if manifest is None and step.key not in stale_days:  # the first names the cause, and the rest follow from it
            stale_days.add(step.key)
            yield from ((day, "stale", f"{step.kind} is out of date") for day in _affected(project, step.day))
        elif manifest and manifest.cleaned and step.kind == f"events/{project.settings.main_name}":
            yield step.day, "complete", "its rows were cleaned"
        elif manifest and step.kind.startswith("admitted/") and manifest.facts["blocked"]:
            for day in _affected(project, step.day):
                yield from ((day, "blocked", reason) for reason in manifest.facts["reasons"])


def _unread_files(project: Project) -> Iterator[tuple[date, str, str]]:
    lake, main = project.lake, project.settings.main_name
    for source in project.settings.sources:
        for step in file_steps(project, source):
            if lake.fresh(step):
                continue
            name, before = step.settings["file"], lake.manifest(step.kind, step.key)
            if before:
                held = [
                    day for key in before.facts["parts"].get(source, ()) for day in _affected(project, parse_day(key))
                ]
                yield from ((day, "stale", f"{name} or its settings have changed") for day in held)
            elif day := day_in(name):
                state = "stale" if lake.manifest(f"events/{main}", day) else "missing"
                yield day, state, f"{name} of {source} has not been read"
            else:
                newest = lake.days(f"events/{main}")[-1:]
                yield from ((day, "stale", f"{name} of {source} has not been read") for day in newest)


def _missing_outcomes(project: Project) -> Iterator[tuple[date, str, str]]:
    lake, settings = project.lake, project.settings
    for name in ("clicks", "conversions"):
        if (log := settings.logs.named.get(name)) and log.by_day:
            absent = set(lake.days(f"events/{settings.main_name}")) - set(lake.days(f"events/{name}"))
            yield from ((day, "missing", f"there are no {name} for this day") for day in absent)


def _affected(project: Project, day: date) -> list[date]:
    """An undated table bears on every day."""
    return project.lake.days(f"events/{project.settings.main_name}") if day == UNDATED else [day]
