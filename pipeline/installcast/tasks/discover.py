"""Cross discovery: each method's proposals, and the pool that vetting makes of them."""

import logging
from datetime import date
from typing import Any

from installcast.config.crosses import Method
from installcast.crosses.pool import POOLS, PROPOSALS
from installcast.lake import Project
from installcast.planner import build
from installcast.planner.models import pool_steps, proposal_steps, ready_day
from installcast.schema.days import day_key
from installcast.tasks.train import ensure_examples

logger = logging.getLogger(__name__)


def propose(project: Project, method: Method, day: date | None = None) -> dict[str, Any]:
    """Returns how many pairs were proposed for each task and vertical."""
    if method not in project.settings.crosses.methods:
        raise project.settings.error("crosses.methods", f"{method!r} is not listed")
    day = ready_day(project, day)
    manifest = build(project, proposal_steps(project, day, ensure_examples(project, day), method))[-1]
    proposed = PROPOSALS.result(manifest).root
    counts = {task: {name: len(pairs) for name, pairs in lists.items()} for task, lists in proposed.items()}
    return {"method": method, "day": manifest.key, "proposed": counts}


def vet(project: Project, day: date | None = None) -> dict[str, Any]:
    """Store the day's pool, first making any proposals that are missing."""
    day = ready_day(project, day)
    examples = ensure_examples(project, day)
    logger.info("discovering crosses")
    pool = POOLS.result(build(project, pool_steps(project, day, examples))[-1])
    logger.info("pool %s has %d crosses", pool.version, len(pool.entries))
    return {"version": pool.version, "day": day_key(pool.day), "crosses": len(pool.entries)}
