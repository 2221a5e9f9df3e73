"""The gate on sequential scoring."""

from collections.abc import Mapping
from typing import Any

from installcast.datasets import Examples
from installcast.lake import Project
from installcast.model import Model
from installcast.schema.roles import Task
from installcast.schema.verdicts import Verdict


def check_sequential(
    project: Project, models: Mapping[Task, Model], examples: Mapping[Task, Examples]
) -> tuple[list[Verdict], dict[str, Any] | None]:
    """With no measured shortlist, step 2 scores every ad."""
    return [], None
