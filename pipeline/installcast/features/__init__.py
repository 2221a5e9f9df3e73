"""Features made from history: a daily aggregate each, and a snapshot that rows read by key."""

from importlib import import_module
from typing import TYPE_CHECKING

from installcast.features.requirements import feature_names, skipped_features

if TYPE_CHECKING:
    from installcast.features.clustering import cluster_vocabulary
    from installcast.features.feature import Synthesis
    from installcast.features.steps import days_until_known, feature_steps, known_at, synthesis

__all__ = [
    "Synthesis",
    "cluster_vocabulary",
    "days_until_known",
    "feature_names",
    "feature_steps",
    "known_at",
    "skipped_features",
    "synthesis",
]


def __getattr__(name: str) -> object:
    """Import on first use, so that DAG files can ask for `feature_names` without loading the numerical libraries."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"Synthesis": "feature", "cluster_vocabulary": "clustering"}.get(name, "steps")
    return getattr(import_module(f"{__name__}.{module}"), name)
