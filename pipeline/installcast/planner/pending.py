"""What a run would build, and why, from manifests alone."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from itertools import chain

from installcast.experiments import analysis_step
from installcast.ingest import FILES, file_steps
from installcast.lake import CachingLake, Lake, Project, Step
from installcast.planner.daily import daily_steps
from installcast.planner.execution import Batches
from installcast.planner.models import model_steps, ready_day
from installcast.schema.errors import NotReadyError

_NAMES_LISTED = 3


@dataclass(frozen=True)
class Planned:
    step: Step
    reason: str | None  # None where it is fresh
    upstream: bool = False  # the reason is that of an input, which may yet come out the same


def plan(project: Project, day: date | None = None) -> list[Planned]:
    """Each step that can be known now. Those of a new day are known only once the stage before is built."""
    project = replace(project, lake=CachingLake(project.lake))
    planned: dict[str, Planned] = {}
    for step in chain.from_iterable(_batches(project, day)):
        if step.name in planned:
            continue
        inputs = (found for name in step.input_digests if (found := planned.get(name)) and found.reason)
        reason, cause = _why_stale(project.lake, step), next(inputs, None)
        manifest = project.lake.manifest(step.kind, step.key)
        if reason is None and cause and not (manifest and manifest.cleaned):
            inherited = cause.reason if cause.upstream else f"{cause.step.name}: {cause.reason}"
            planned[step.name] = Planned(step, inherited, upstream=True)
        else:
            planned[step.name] = Planned(step, reason)
    return list(planned.values())


def _batches(project: Project, day: date | None) -> Batches:
    yield from (file_steps(project, source) for source in project.settings.sources)
    if not project.lake.keys(FILES.path(project.settings.main_name)):
        return
    yield from daily_steps(project)
    with suppress(NotReadyError):
        day = ready_day(project, day)
        yield from model_steps(project, day)
        yield [analysis_step(project, day)]


def _why_stale(lake: Lake, step: Step) -> str | None:
    if lake.fresh(step):
        return None
    manifest = lake.manifest(step.kind, step.key)
    if manifest is None:
        return "it has not been built"
    if manifest.version != step.version:
        return "this release builds it differently"
    for what, names in (("parameters", step.changed_params(manifest)), ("inputs", step.changed_inputs(manifest))):
        if names:
            more = f" and {len(names) - _NAMES_LISTED} more" if len(names) > _NAMES_LISTED else ""
            return f"its {what} have changed: {', '.join(names[:_NAMES_LISTED])}{more}"
    return "its parameters are written differently" if not step.made(manifest) else "it has lost a file"
