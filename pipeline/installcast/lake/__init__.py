"""The workspace: storage, manifests and the SQL engine."""

from installcast.lake.journal import Journal
from installcast.lake.lake import Lake, RememberingLake
from installcast.lake.manifest import Manifest, Output, Step
from installcast.lake.project import Project

__all__ = ["Journal", "Lake", "Manifest", "Output", "Project", "RememberingLake", "Step"]
