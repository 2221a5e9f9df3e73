"""Everything from logs to promotion, in one process and in the order that the DAGs keep."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

from installcast.features import skipped_features
from installcast.ingest import check_sources
from installcast.lake import Project
from installcast.planner import active_features, all_synthesis_steps, build, in_parallel
from installcast.planner.models import ready_day
from installcast.planner.pending import plan
from installcast.release.mlflow_mirror import mirror, prepare_mirror
from installcast.release.monitoring import left_out_notes
from installcast.schema.errors import LostTableError, NotReadyError
from installcast.status.failures import all_failures_recorded
from installcast.status.serving import champions, serving_problems
from installcast.tasks.analyse import analyse, analysis_as_of
from installcast.tasks.attribute import attribute
from installcast.tasks.check import recent_funnel, review
from installcast.tasks.discover import vet
from installcast.tasks.gate import gate
from installcast.tasks.ingest import ingest_sources
from installcast.tasks.monitor import monitor
from installcast.tasks.promote import promote
from installcast.tasks.retire import retire
from installcast.tasks.status import attention
from installcast.tasks.train import needs_pool, plan_training, shortfalls, train

logger = logging.getLogger(__name__)


def run(project: Project, day: date | None = None) -> dict[str, Any]:
    """Read every new or changed file, and train as of `day` or else the newest."""
    with all_failures_recorded(project):
        summary = read_and_catch_up(project, partial(read_files, project), day)
    return summary | attention(project, day)


def read_and_catch_up(project: Project, read: Callable[[], object], day: date | None = None) -> dict[str, Any]:
    """Begin again after a lost or damaged table, which is then built anew. To lose one twice ends the run."""
    met = set()
    while True:
        try:
            read()
            return catch_up(project, day)
        except LostTableError as error:
            if str(error) in met:
                raise
            met.add(str(error))
            logger.warning("%s; starting that run now", error)


def dry_run(project: Project, day: date | None = None) -> dict[str, Any]:
    """The steps that `run` would build, as far as they can be known before any is."""
    check_sources(project)
    steps = [
        {"kind": each.step.kind, "key": each.step.key, "reason": each.reason, "certain": not each.upstream}
        for each in plan(project, day)
        if each.reason
    ]
    return {"steps": steps}


def read_files(project: Project) -> None:
    check_sources(project)
    ingest_sources(project, project.settings.sources)


def prepare(project: Project) -> list[dict[str, Any]]:
    """Check, attribute and synthesize every missing or stale day. Returns the days that are blocked."""
    logger.info("checking the days")
    blocked = list(review(project)["blocked"])
    logger.info("attributing clicks and conversions")
    attribute(project)
    for feature, reason in skipped_features(project.settings).items():
        logger.info("skipping %s: %s", feature, reason)
    if features := active_features(project):
        logger.info("synthesizing %s", ", ".join(features))
        build(project, all_synthesis_steps(project))
    return blocked


def catch_up(project: Project, day: date | None = None) -> dict[str, Any]:
    """All that follows once the files are read."""
    summary: dict[str, Any] = {"blocked": prepare(project), "skipped_features": skipped_features(project.settings)}
    summary["funnel"] = recent_funnel(project, day)
    try:
        day = ready_day(project, day)
    except NotReadyError as error:
        summary |= {"alerts": [], "models": [], "notes": [str(error)], "experiments": []}
    else:
        logger.info("gathering the examples and monitoring")
        summary |= {"alerts": monitor(project, day)["alerts"], "models": _train_all(project, day)}
        summary |= {"notes": [*shortfalls(project, day), *left_out_notes(project, day)]}
        summary |= {"experiments": analyse(project, day)["verdicts"]}
    serving, problems = champions(project), serving_problems(project, day)
    return {"served": bool(serving) and not problems, "champions": serving, "problems": problems, **summary}


def _train_all(project: Project, day: date) -> list[dict[str, Any]]:
    if needs_pool(project, day):
        vet(project, day)
    retire(project, day)
    models: list[dict[str, Any]] = []
    meanwhile = partial(_analyse_early, project, day), partial(prepare_mirror, project)
    # One recipe after another, since a promotion changes the champion that the next recipe is held against.
    for name, of_recipe in groupby(plan_training(project, day), itemgetter("recipe")):
        recipe, jobs = project.with_recipe(name), list(of_recipe)
        verticals = [job["vertical"] for job in jobs]
        logger.info("training and gating the models of %s", ", ".join(verticals))
        results = _train_and_gate(recipe, day, verticals, () if models else meanwhile)
        logger.info("promoting what passed")
        for job, (metrics, gates) in zip(jobs, results, strict=True):
            outcome = {"figures": metrics, "gates": gates, "release": promote(recipe, job["vertical"], day)}
            models.append({**job, "version": gates["version"], **outcome})
    mirror(project)
    return models


def _train_and_gate(
    project: Project, day: date, verticals: Sequence[str], meanwhile: Sequence[Callable[[], None]]
) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """The others build on the first vertical, so `meanwhile` runs beside its fit and their fits beside its refit."""
    trains, gates = ([partial(task, project, vertical, day) for vertical in verticals] for task in (train, gate))
    jobs: list[Callable[[], Any]] = [trains[0], *meanwhile, gates[0], *trains[1:], *gates[1:]]
    sizes = [2 * len(verticals) if job in (trains[0], gates[0]) else 1 for job in jobs]
    results = dict(zip(jobs, in_parallel(project, lambda job: job(), jobs, sizes), strict=True))
    return [(results[trained], results[gated]) for trained, gated in zip(trains, gates, strict=True)]


def _analyse_early(project: Project, day: date) -> None:
    with suppress(Exception):  # the analysis that follows promotion reports it
        analysis_as_of(project, day)
