"""Which days are complete, stale, blocked or missing, which models are stale, and which serve."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import takewhile
from typing import Any

from installcast.datasets import EXAMPLES
from installcast.ingest import FILES
from installcast.ingest.locations import day_in
from installcast.lake import ADMITTED, EVENTS, Project, Step
from installcast.model.candidate import CANDIDATES
from installcast.planner.kinds import kind_of
from installcast.planner.pending import Planned, plan
from installcast.quality.causes import absent_logs
from installcast.release.monitoring import champion_alerts
from installcast.release.overview import served_updates
from installcast.release.records import GATES
from installcast.schema.days import UNDATED, day_key, days_between, parse_day
from installcast.status.finding import overall_state
from installcast.status.findings import findings
from installcast.status.serving import champions, serving_problems

# A day with several things wrong is in the first of these states.
_STATES = ("missing", "stale", "blocked", "complete")


def status(project: Project) -> dict[str, Any]:
    by_day: dict[date, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    stored = project.lake.days(EVENTS.path(project.settings.main_name))
    planned = plan(project)
    for day, state, reason in _day_states(project, planned):
        by_day[day][state].append(reason)
    known = [*stored, *(day for day, found in by_day.items() if "missing" in found)]
    dated = [day for day in known if day != UNDATED]
    days = []
    for day in days_between(min(dated), max(dated)) if dated else sorted(set(known)):
        found = by_day[day]
        if day not in stored and "missing" not in found:
            found["missing"].append(f"there are no {project.settings.main_name} for this day")
        states = [state for state in _STATES if state in found]
        reasons = list(dict.fromkeys(reason for state in states for reason in found[state]))
        days.append({"day": day_key(day), "state": states[0] if states else "complete", "reasons": reasons})
    serving: dict[str, Any] = {"champions": champions(project), "problems": serving_problems(project)}
    serving |= {"updates": served_updates(project), "alerts": champion_alerts(project)}
    return {**attention(project), "days": days, "models": _models(planned), **serving}


def attention(project: Project, day: date | None = None) -> dict[str, Any]:
    found = findings(project, day)
    return {"state": overall_state(found), "findings": [each.model_dump() for each in found]}


def _models(planned: Sequence[Planned]) -> list[dict[str, Any]]:
    """Whether each newest candidate is what the logs and the settings would now give."""
    unread = [FILES.params(each.step).file for each in planned if FILES.holds(each.step) and each.reason]
    gates = {name: each for each in planned if GATES.holds(each.step) for name in each.step.input_digests}
    models = []
    for each in (each for each in planned if CANDIDATES.holds(each.step)):
        gated = gates.get(each.step.name)
        reason = each.reason or (gated and gated.reason and f"its gates: {gated.reason}")
        reason = reason or (f"{unread[0]} has not been read as it is now" if unread else None)
        models.append(
            {
                "recipe": CANDIDATES.scope(each.step).partition("/")[0],
                "vertical": CANDIDATES.params(each.step).vertical,
                "day": each.step.key,
                "state": "stale" if reason else "complete",
                "reason": reason,
            }
        )
    return models


def _day_states(project: Project, planned: Sequence[Planned]) -> Iterator[tuple[date, str, str]]:
    lake, stale_days = project.lake, set()
    for day in lake.days(EVENTS.path(project.settings.main_name)):
        yield from ((day, "missing", f"there are no {name} for this day") for name in absent_logs(project, day))
    for each in takewhile(lambda each: not EXAMPLES.holds(each.step), planned):
        step, kind = each.step, kind_of(each.step.kind)
        manifest = lake.manifest(step.kind, step.key) if each.upstream or not each.reason else None
        if kind is FILES:
            yield from _unread_file(project, step) if each.reason else ()
        elif kind.key != "day":
            continue
        elif manifest is None and step.key not in stale_days:  # the first names the cause, and the rest follow from it
            stale_days.add(step.key)
            reason = f"{step.kind} is out of date: {each.reason}"
            yield from ((day, "stale", reason) for day in _affected(project, step.day))
        elif manifest and manifest.cleaned and step.kind == EVENTS.path(project.settings.main_name):
            yield step.day, "complete", "its rows were cleaned"
        elif manifest and kind is ADMITTED:
            for day in _affected(project, step.day):
                yield from ((day, "blocked", reason) for reason in ADMITTED.result(manifest).reasons)


def _unread_file(project: Project, step: Step) -> Iterator[tuple[date, str, str]]:
    lake, main = project.lake, EVENTS.path(project.settings.main_name)
    name, source = FILES.params(step).file, FILES.scope(step)
    if before := lake.manifest(step.kind, step.key):
        held = [day for key in FILES.result(before).parts.get(source, ()) for day in _affected(project, parse_day(key))]
        yield from ((day, "stale", f"{name} or its settings have changed") for day in held)
    elif day := day_in(name):
        yield day, "stale" if lake.manifest(main, day) else "missing", f"{name} of {source} has not been read"
    else:
        yield from ((day, "stale", f"{name} of {source} has not been read") for day in lake.days(main)[-1:])


def _affected(project: Project, day: date) -> list[date]:
    """An undated table bears on every day."""
    return project.lake.days(EVENTS.path(project.settings.main_name)) if day == UNDATED else [day]
