"""Which model serves a vertical."""

from collections.abc import Mapping
from typing import TypeVar

from installcast.schema.roles import GLOBAL, Task

Served = TypeVar("Served")


def with_global_fallback(vertical: str, models: Mapping[str, Mapping[Task, Served]]) -> dict[Task, Served]:
    """For each task, the vertical's own model or else the global one. `models` is by vertical, and then by task."""
    served = {**models.get(GLOBAL, {}), **models.get(vertical, {})}
    return {task: served[task] for task in sorted(served)}
