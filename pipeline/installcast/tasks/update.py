"""Correcting the champions from the hours that have arrived since their rows."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

from installcast.attribution import attributed_streams, attribution_step
from installcast.hourly import champion_groups, update_step
from installcast.ingest import event_names, file_steps
from installcast.lake import ADMITTED, EVENTS, Lake, Manifest, Project
from installcast.lake.draft_storage import DraftStorage
from installcast.model import load_bundle
from installcast.planner import build, check_steps
from installcast.quality import admission_step, history_step
from installcast.registry import PIPELINE, ReleaseLog, VerticalState
from installcast.registry.updates import UPDATES, served_update
from installcast.release.overview import served_updates
from installcast.schema.days import UNDATED, days_between, hour_key, parse_hour
from installcast.schema.errors import InputError, NotReadyError

_LOGS = ("impressions", "clicks", "conversions")


def update(project: Project, hour: str) -> dict[str, Any]:
    """Fit, gate and publish corrections from what arrived before `hour`."""
    settings, until, log = project.settings, parse_hour(hour), ReleaseLog(project.lake)
    if not settings.main_log.dated:
        raise project.error(f"logs.{settings.main_name}.columns.time", "hourly updates need the time of each row")
    champions = log.champions()
    if not champions:
        raise NotReadyError(f"there is no champion yet; `installcast run {settings.file}` trains one")
    models = {vertical: load_bundle(project.lake, release.bundle).models for vertical, release in champions.items()}
    groups = champion_groups(project, champions, models, until)
    if not groups:
        raise NotReadyError(f"the champions have learnt from all that arrived before {hour_key(until)}")
    days = days_between(min(group.since for group in groups).date(), (until - timedelta(seconds=1)).date())

    # The ranker needs today's catalogue to know a new campaign's ads, so tables go into the workspace itself.
    admitted = _take_in(project, [name for name in settings.tables.named if name != "users"], [UNDATED, *days])
    with project.lake.storage.scratch() as scratch:
        # A part of a day must not pass for a day, so the daily run is left to read the logs for itself.
        # Its files are on this machine alone, where no executor could read them.
        here = settings.model_copy(update={"engine": "duckdb"})
        draft = replace(project, settings=here, lake=Lake(DraftStorage(scratch, project.lake.storage)))
        admitted += _take_in(draft, [name for name in _LOGS if name in settings.logs.named], days)
        for name in attributed_streams(settings):
            build(draft, [[attribution_step(draft, name, day) for day in days]])
        blocked = [
            f"{ADMITTED.scope(each)} of {each.key} is blocked: {'; '.join(reasons)}"
            for each in admitted
            if (reasons := ADMITTED.result(each).reasons)
        ]
        try:
            stored = project.lake.ensure(update_step(draft, champions, models, groups, until))
        except NotReadyError as error:
            raise (InputError(blocked[0]) if blocked else error) from None

    results = UPDATES.result(stored).results
    notes = [note for vertical in champions if (note := _publish(project, vertical, stored))]
    return {
        "hour": stored.key,
        "results": [result.model_dump(mode="json") for result in results],
        "updates": served_updates(project),
        "alerts": [*blocked, *(f"{each.task.upper()}: {each.alert}" for each in results if each.alert)],
        "notes": notes,
    }


def _take_in(project: Project, sources: Sequence[str], days: Sequence[date]) -> list[Manifest]:
    """Read, check and admit the sources' days. Part of a day of a log cannot be compared with whole days."""
    lake, tables = project.lake, project.settings.tables.named
    names = [name for source in sources for name in event_names(project.settings, source)]
    build(project, [file_steps(project, source, days, unmarked=source not in tables) for source in sources])
    for day in days:
        build(project, check_steps(project, names, day))
    stored = [(name, day) for name in names for day in days if lake.manifest(EVENTS.path(name), day)]
    build(project, [[history_step(project, name, day) for name, day in stored if name in tables]])
    return build(project, [[admission_step(project, name, day) for name, day in stored]])


def _publish(project: Project, vertical: str, stored: Manifest) -> str | None:
    """Let the champion take updates, unless it does already. Returns what a person should know about that."""
    log = ReleaseLog(project.lake)

    def take_updates(state: VerticalState) -> VerticalState:
        taking = state.model_copy(update={"updates": UPDATES.scope(stored)})
        newest = served_update(project.lake, taking)
        starts = newest and not state.held and newest.version not in state.withdrawn
        return taking if starts or state.updates else state  # the scope moves on with another vertical's champion

    champion = log.state(vertical).champion
    version, reason = champion.version if champion else None, f"the champion takes hourly updates from {stored.key}"
    log.change(vertical, take_updates, action="update", version=version, actor=PIPELINE, reason=reason)
    state = log.state(vertical)
    if state.held:
        return f"{vertical}: a rollback holds this vertical until `installcast resume`"
    if state.updates and any(each.share for each in state.challengers.values()):
        return f"{vertical}: challengers get no updates, so an A/B test favours the champion"
    return None
