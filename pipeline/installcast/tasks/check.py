"""Checking days: alone as they come in, and then against the other logs and the days before."""

import logging
from collections.abc import Mapping
from datetime import date
from typing import Any

from installcast.ingest import event_names
from installcast.lake import ADMITTED, Project
from installcast.planner import build, check_steps, review_steps
from installcast.quality import DAY_CHECKS, HISTORY_CHECKS, blocking_reasons, stored_funnel
from installcast.schema.days import day_key, parse_day, shift
from installcast.tasks.dag_shape import require_shape
from installcast.tasks.ingest import ingest

logger = logging.getLogger(__name__)


def check(project: Project, source: str, day: date | None = None) -> dict[str, Any]:
    built = build(project, check_steps(project, event_names(project.settings, source), day))
    checks = [manifest for manifest in built if manifest.kind == DAY_CHECKS.path(source)]
    reasons = {manifest.key: blocking_reasons(project, manifest.day, [manifest]) for manifest in checks}
    blocked = [{"name": source, "day": key, "reasons": found} for key, found in reasons.items() if found]
    return {"days": list(reasons), "blocked": blocked}


def review(project: Project, deployed: Mapping[str, list[str]] | None = None) -> dict[str, Any]:
    """Bring every day's partitions and checks up to date, and admit the days that pass. DAGs give their shape."""
    if deployed:
        require_shape(project, deployed)
    blocked = [
        {"name": ADMITTED.scope(manifest), "day": manifest.key, "reasons": reasons}
        for manifest in filter(ADMITTED.holds, build(project, review_steps(project)))
        if (reasons := ADMITTED.result(manifest).reasons)
    ]
    for entry in blocked:
        logger.warning("%s of %s is kept out of training: %s", entry["day"], entry["name"], "; ".join(entry["reasons"]))
    days = project.lake.days(ADMITTED.path(project.settings.main_name))
    return {"blocked": blocked, "newest": day_key(days[-1]) if days else None}


def recheck(project: Project, days: list[str]) -> list[dict[str, Any]]:
    """Read those days' files again where they have changed. Returns what still blocks them."""
    for key in days:
        for source in project.settings.sources:
            ingest(project, source, parse_day(key))
    return [entry for entry in review(project)["blocked"] if entry["day"] in days]


def recent_funnel(project: Project, day: date | None = None) -> dict[str, Any] | None:
    """The funnel of the training window that ends with `day` or the newest conversions, and its first and last day."""
    days = [each for each in project.lake.days(HISTORY_CHECKS.path("conversions")) if each <= (day or date.max)]
    days = [each for each in days if each > shift(days[-1], -project.settings.training.window_days)]
    funnel = stored_funnel(project, days[0], days[-1]) if days else None
    return {"days": [day_key(days[0]), day_key(days[-1])], **funnel.model_dump()} if funnel else None
