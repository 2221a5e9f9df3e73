"""Bringing a synthesized feature's snapshots up to date, and checking the newest."""

from typing import Any

from installcast.features.artifact import SNAPSHOTS
from installcast.lake import Project
from installcast.planner import build, synthesis_steps


def synthesize(project: Project, feature: str) -> dict[str, Any]:
    built = build(project, synthesis_steps(project, feature))
    return {"snapshots": len({manifest.key for manifest in built if SNAPSHOTS.holds(manifest)})}
