"""Daily click and app-install models from the logs of an ad network."""

from importlib import import_module
from typing import TYPE_CHECKING

from installcast.schema.errors import InstallcastError

if TYPE_CHECKING:
    from installcast.serving import Explanations, Ranker, Ranking, RankRequest, ScoreRequest, Scores

__all__ = ["Explanations", "InstallcastError", "RankRequest", "Ranker", "Ranking", "ScoreRequest", "Scores"]


def __getattr__(name: str) -> object:
    """Load the ranker, and numba with it, only when it is asked for."""
    if name not in __all__:
        raise AttributeError(f"module 'installcast' has no attribute {name!r}")
    return getattr(import_module("installcast.serving"), name)
