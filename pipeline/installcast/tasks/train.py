"""Training: which verticals can be, and each one's candidate."""

import logging
from datetime import date
from typing import Any

from installcast.datasets import EXAMPLES, trainable_verticals
from installcast.lake import Manifest, Project
from installcast.model.candidate import CANDIDATES
from installcast.planner import build, recipes
from installcast.planner.models import (
    candidate_steps,
    examples_steps,
    monitoring_steps,
    needs_discovery,
    ready_day,
    trained_verticals,
)
from installcast.registry import ReleaseLog
from installcast.schema.days import day_key
from installcast.schema.roles import Task

logger = logging.getLogger(__name__)


def ensure_examples(project: Project, day: date) -> dict[Task, Manifest]:
    """Each task's examples as of the day, built now unless they are fresh."""
    return dict(zip(project.settings.tasks, build(project, examples_steps(project, day)), strict=True))


def needs_pool(project: Project, day: date | None = None) -> bool:
    """Whether crosses should be discovered before training."""
    return needs_discovery(project, ensure_examples(project, ready_day(project, day)))


def plan_training(project: Project, day: date | None = None) -> list[dict[str, str]]:
    """Monitor, build the examples, and list a job for each recipe and each vertical that has enough of them."""
    day, jobs = ready_day(project, day), []
    build(project, monitoring_steps(project, day))  # whoever trains, an alert is there in time to hold promotion
    for recipe in recipes(project):
        verticals = trained_verticals(recipe, ensure_examples(recipe, day))
        jobs += [{"recipe": recipe.recipe, "vertical": name, "day": day_key(day)} for name in verticals]
    for shortfall in shortfalls(project, day):
        logger.warning("%s", shortfall)
    return jobs


def shortfalls(project: Project, day: date) -> list[str]:
    """Say which models are not trained for want of examples, and what serves instead."""
    limits = project.settings.training
    return [
        f"not enough examples for {task.upper()} of {vertical}: {counts.rows:,} rows with {counts.positives:,}"
        f" positives, where training.min_examples is {limits.min_examples:,} and training.min_positives"
        f" {limits.min_positives:,}{_served_instead(project, vertical, task)}"
        for task, manifest in ensure_examples(project, day).items()
        for vertical, counts in EXAMPLES.result(manifest).verticals.items()
        if vertical not in trainable_verticals(manifest, limits)
    ]


def _served_instead(project: Project, vertical: str, task: Task) -> str:
    release = ReleaseLog(project.lake).serving(vertical).get(task)
    if release and release.vertical == vertical:
        return f"; its model of {day_key(release.origins[task].day)} still serves it"
    return "; the global model serves it" if release else ""


def ensure_candidate(project: Project, vertical: str, day: date) -> Manifest:
    """The vertical's candidate of that day, trained now unless it is fresh."""
    return build(project, candidate_steps(project, day, ensure_examples(project, day), vertical))[-1]


def train(project: Project, vertical: str, day: date) -> dict[str, Any]:
    """Returns each task's metrics on the gate rows, and under `users` those of known and of new users."""
    tasks = CANDIDATES.result(ensure_candidate(project, vertical, day)).tasks
    return {task: each.test.model_dump() | each.model_dump(include={"users"}) for task, each in tasks.items()}
