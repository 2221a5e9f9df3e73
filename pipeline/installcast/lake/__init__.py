"""The workspace: storage, manifests and the SQL engine."""

from installcast.lake.events import ADMITTED, EVENTS
from installcast.lake.journal import Journal
from installcast.lake.kind import Kind, NoResult, Params, Runtime
from installcast.lake.lake import CachingLake, Lake
from installcast.lake.manifest import Manifest, Output, Step
from installcast.lake.project import Project

__all__ = [
    "ADMITTED",
    "EVENTS",
    "CachingLake",
    "Journal",
    "Kind",
    "Lake",
    "Manifest",
    "NoResult",
    "Output",
    "Params",
    "Project",
    "Runtime",
    "Step",
]
