"""The result of holding a model to a limit."""

from typing import Literal

from pydantic import BaseModel

from installcast.schema.roles import Task

Outcome = Literal["passed", "failed", "insufficient"]


class Verdict(BaseModel, frozen=True):
    gate: str
    task: Task | None
    outcome: Outcome
    figure: float | None = None
    interval: tuple[float, float] | None = None
    limit: str
    reason: str
    binding: bool = True  # otherwise a failure is reported, and rejects nothing
