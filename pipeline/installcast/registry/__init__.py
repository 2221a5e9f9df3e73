"""The release log, which alone says what is served."""

from installcast.registry.global_fallback import with_global_fallback
from installcast.registry.release_log import (
    PIPELINE,
    Challenger,
    Origin,
    Release,
    ReleaseEntry,
    ReleaseLog,
    Target,
    VerticalState,
)

__all__ = [
    "PIPELINE",
    "Challenger",
    "Origin",
    "Release",
    "ReleaseEntry",
    "ReleaseLog",
    "Target",
    "VerticalState",
    "with_global_fallback",
]
