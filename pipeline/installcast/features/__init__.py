"""Features made from history: a daily aggregate each, and a snapshot that rows read by key."""

from typing import TYPE_CHECKING

from installcast.schema.lazy_imports import lazy_names

if TYPE_CHECKING:
    from installcast.features.clustering import cluster_vocabulary
    from installcast.features.feature import Synthesis
    from installcast.features.requirements import feature_names, skipped_features
    from installcast.features.steps import days_until_known, feature_steps, known_at, synthesis
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "clustering": ["cluster_vocabulary"],
            "feature": ["Synthesis"],
            "requirements": ["feature_names", "skipped_features"],
            "steps": ["days_until_known", "feature_steps", "known_at", "synthesis"],
        },
    )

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
