"""Cross discovery: each method's proposals, and the pool that vetting makes of them."""

import logging
from datetime import date
from typing import Any

from installcast.config.crosses import Method
from installcast.crosses import Pool
from installcast.crosses.steps import pool_step, proposals_step
from installcast.lake import Project
from installcast.schema.days import day_key
from installcast.tasks.train import ready_day

logger = logging.getLogger(__name__)


def propose(project: Project, method: Method, day: date | None = None) -> dict[str, Any]:
    """Returns how many pairs were proposed for each task and vertical."""
    if method not in project.settings.crosses.methods:
        raise project.settings.error("crosses.methods", f"{method!r} is not listed")
    manifest = project.lake.ensure(proposals_step(project, method, ready_day(project, day)))
    counts = {task: {name: len(pairs) for name, pairs in lists.items()} for task, lists in manifest.facts.items()}
    return {"method": method, "day": manifest.key, "proposed": counts}


def vet(project: Project, day: date | None = None) -> dict[str, Any]:
    """Store the day's pool, first making any proposals that are missing."""
    pool = Pool.model_validate(project.lake.ensure(pool_step(project, ready_day(project, day))).facts)
    logger.info("pool %s has %d crosses", pool.version, len(pool.entries))
    return {"version": pool.version, "day": day_key(pool.day), "crosses": len(pool.entries)}
