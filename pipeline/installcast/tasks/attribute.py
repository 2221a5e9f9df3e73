"""Attributing the clicks and conversions of every missing or stale day."""

from typing import Any

from installcast.lake import Project
from installcast.planner import attribution_steps, build


def attribute(project: Project) -> dict[str, Any]:
    return {"days": len({manifest.key for manifest in build(project, attribution_steps(project))})}
