"""Reading the events that passed their checks, with clicks and conversions attributed."""

from collections.abc import Iterable, Sequence
from datetime import date

from installcast.attribution.artifact import ATTRIBUTED
from installcast.lake import ADMITTED, Manifest, Project, Runtime
from installcast.lake.engine import Engine
from installcast.lake.events import Arrivals
from installcast.schema.columns import EVENT_COLUMNS


def arrivals(project: Project, name: str, first: date, last: date) -> list[Manifest]:
    """What arrived on those days. A joined event counts as arriving when the last of its sides has."""
    return project.lake.between(_kind(project, name), first, last)


def arrival_days(project: Project, name: str) -> list[date]:
    return project.lake.days(_kind(project, name))


def admitted_kind(name: str) -> str:
    """Where the events stand before attribution."""
    return ADMITTED.path("conversions" if name == "payments" else name)


def event_view(
    runtime: Runtime,
    engine: Engine,
    view: str,
    manifests: Sequence[Manifest],
    columns: Iterable[str] = (),
    tables: Sequence[str] = ("events",),
) -> None:
    """Define `view` over the manifests' events.

    `example_id` names the impression behind an event, or the click where there are no impressions. The table
    `repeats` of attributed clicks holds those that are not their impression's outcome, and that of payments all
    but an install's first.
    """
    paths = [path for table in tables for path in engine.paths(runtime.lake, manifests, table)]
    engine.view(f"{view}_stored", paths, EVENT_COLUMNS | dict.fromkeys(columns, "VARCHAR"))
    joined = "example_id" in engine.columns(f"{view}_stored")
    own = "" if joined else ", event_id AS example_id, event_time AS parent_time"
    engine.define(view, f"SELECT *{own} FROM {view}_stored")


def first_event_day(manifests: Iterable[Manifest], default: date) -> date:
    """The day on which the earliest of the events happened, or `default` if that is earlier."""
    times = (manifest.result(Arrivals).first_time for manifest in manifests)
    return min([default, *(time.date() for time in times if time)])


def has_events(manifest: Manifest) -> bool:
    return bool(manifest.files.get("events") and manifest.result(Arrivals).rows)


def _kind(project: Project, name: str) -> str:
    joined = name in ("clicks", "conversions", "payments") and name != project.settings.main_name
    return (ATTRIBUTED if joined else ADMITTED).path(name)
