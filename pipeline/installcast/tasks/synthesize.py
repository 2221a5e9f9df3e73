"""Bringing a synthesized feature's snapshots up to date, and checking the newest."""

from itertools import groupby
from typing import Any

from installcast.lake import Project
from installcast.quality import feature_check_step
from installcast.tasks.planner import build, synthesis_steps

_SNAPSHOTS_COMPARED = 3


def synthesize(project: Project, feature: str) -> dict[str, Any]:
    built = [
        manifest for manifest in build(project, synthesis_steps(project, feature)) if "snapshots/" in manifest.kind
    ]
    # The first kind is the default recipe's, where that has the feature.
    snapshots = next((list(group) for _, group in groupby(built, lambda manifest: manifest.kind)), [])
    snapshots = list({manifest.key: manifest for manifest in snapshots}.values())
    if snapshots:
        previous = snapshots[-1 - _SNAPSHOTS_COMPARED : -1]
        project.lake.ensure(feature_check_step(project, feature, snapshots[-1], previous))
    return {"snapshots": len(snapshots)}
