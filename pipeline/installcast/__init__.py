"""Daily click and app-install models from the logs of an ad network."""

from importlib import import_module
from typing import TYPE_CHECKING

from installcast.schema.errors import InstallcastError

if TYPE_CHECKING:
    from installcast.notebook.response_model import ResponseModel
    from installcast.notebook.workspace import Workspace
    from installcast.serving import Explanations, Ranker, Ranking, RankRequest, ScoreRequest, Scores

__all__ = [
    "Explanations",
    "InstallcastError",
    "RankRequest",
    "Ranker",
    "Ranking",
    "ResponseModel",
    "ScoreRequest",
    "Scores",
    "Workspace",
]
_MODULES = {"ResponseModel": "notebook.response_model", "Workspace": "notebook.workspace"}


def __getattr__(name: str) -> object:
    """Load a class, and numba or scikit-learn with it, only when it is asked for."""
    if name not in __all__:
        raise AttributeError(f"module 'installcast' has no attribute {name!r}")
    return getattr(import_module(f"installcast.{_MODULES.get(name, 'serving')}"), name)


def __dir__() -> list[str]:
    return __all__
