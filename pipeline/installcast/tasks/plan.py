"""The start of a round of training."""

from datetime import date

from installcast.lake import Project
from installcast.tasks.retire import retire
from installcast.tasks.train import needs_pool, plan_training


def plan(project: Project, day: date | None = None, *, wait_for_pool: bool) -> list[dict[str, str]] | None:
    """The jobs, or None if a pool must be discovered first. Models that have no job are retired."""
    if wait_for_pool and needs_pool(project, day):
        return None
    retire(project, day)
    return plan_training(project, day)
