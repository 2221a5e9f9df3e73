"""Training: which verticals can be, and each one's candidate."""

import logging
from datetime import date
from typing import Any

from installcast.crosses import pool_as_of, pool_crosses
from installcast.datasets import ensure_examples, trainable_verticals, training_day
from installcast.lake import Manifest, Project
from installcast.registry import ReleaseLog
from installcast.schema.days import day_key
from installcast.schema.errors import NotReadyError
from installcast.schema.roles import GLOBAL, Task
from installcast.tasks.planner import recipes
from installcast.training import candidate_step

logger = logging.getLogger(__name__)


def ready_day(project: Project, day: date | None = None) -> date:
    """The day to train as of: the newest that passed its checks, no later than `day`."""
    settings = project.settings
    for table in settings.tables.named:
        if project.lake.newest_holding(f"admitted/{table}", "events") is None:
            raise NotReadyError(f"the {table} table has not been read, or is blocked by its checks")
    found = training_day(project, day)
    if found is None:
        raise NotReadyError(f"no day of {settings.main_name} has passed its checks{f' up to {day}' if day else ''}")
    return found


def needs_pool(project: Project, day: date | None = None) -> bool:
    """Whether crosses should be discovered before training, because there is no pool yet."""
    day = ready_day(project, day)
    if not project.settings.crosses.methods or pool_as_of(project) is not None:
        return False
    return any(trainable_verticals(project, manifest) for manifest in ensure_examples(project, day).values())


def plan_training(project: Project, day: date | None = None) -> list[dict[str, str]]:
    """Build the examples, and list a job for each recipe and each vertical that has enough of them."""
    day, jobs = ready_day(project, day), []
    for recipe in recipes(project):
        examples = ensure_examples(recipe, day).values()
        verticals = dict.fromkeys(name for manifest in examples for name in trainable_verticals(recipe, manifest))
        jobs += [{"recipe": recipe.recipe, "vertical": name, "day": day_key(day)} for name in verticals]
    for shortfall in shortfalls(project, day):
        logger.warning("%s", shortfall)
    return jobs


def shortfalls(project: Project, day: date) -> list[str]:
    """Say which models are not trained for want of examples, and what serves instead."""
    limits = project.settings.training
    return [
        f"not enough examples for {task.upper()} of {vertical}: {counts['rows']:,} rows with {counts['positives']:,}"
        f" positives, where training.min_examples is {limits.min_examples:,} and training.min_positives"
        f" {limits.min_positives:,}{_served_instead(project, vertical, task)}"
        for task, manifest in ensure_examples(project, day).items()
        for vertical, counts in manifest.facts["verticals"].items()
        if vertical not in trainable_verticals(project, manifest)
    ]


def _served_instead(project: Project, vertical: str, task: Task) -> str:
    release = ReleaseLog(project.lake).serving(vertical).get(task)
    if release and release.vertical == vertical:
        return f"; its model of {day_key(release.origins[task].day)} still serves it"
    return "; the global model serves it" if release else ""


def candidate(project: Project, vertical: str, day: date) -> Manifest:
    """The vertical's candidate of that day, trained now unless it is fresh."""
    return _candidate(project, vertical, day, ensure_examples(project, day))


def _candidate(project: Project, vertical: str, day: date, examples: dict[Task, Manifest]) -> Manifest:
    pool = pool_as_of(project, day)
    crosses = {task: pool_crosses(project, pool, vertical, task) for task in project.settings.tasks}
    corrects_global = vertical != GLOBAL and project.settings.training.verticals == "from_global"
    shared = _candidate(project, GLOBAL, day, examples) if corrects_global else None
    step = candidate_step(project, vertical, day, examples, crosses, pool.version if pool else None, shared)
    return project.lake.ensure_once(step) if vertical == GLOBAL else project.lake.ensure(step)


def train(project: Project, vertical: str, day: date) -> dict[str, Any]:
    """Returns each task's metrics on the gate users."""
    return {task: facts["test"] for task, facts in candidate(project, vertical, day).facts["tasks"].items()}
