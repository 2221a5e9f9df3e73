"""What is stored of a task's examples as of a day."""

from datetime import date
from typing import Literal

from pydantic import BaseModel, Field

from installcast.datasets.labels import Maturity
from installcast.lake import Kind, Params
from installcast.model import Lookup

OUTCOME_TIME = "outcome_time"  # the column that says when a positive label became known


class ExamplesParams(Params, frozen=True):
    columns: list[str]
    lookups: list[Lookup]
    vertical: str | None  # its column
    gaps: tuple[date, ...]
    final: bool
    window_days: int | float  # as given, since 7 and 7.0 have different fingerprints
    negative_rate: int | float
    max_negatives: int
    late_labels: Literal["corrected", "matured", "naive"]
    matchable: str = "TRUE"  # SQL for the events that an outcome could be matched to; the others have no label
    # Where examples have an `OUTCOME_TIME`: the days after which an outcome with no time of its own is known.
    outcome_wait_days: int | None = Field(None, exclude_if=lambda value: value is None)
    lag_column: str | None = Field(None, exclude_if=lambda value: value is None)


class Counts(BaseModel, frozen=True):
    rows: int
    positives: int
    negative_rate: float  # the share of the negatives that is kept

    @property
    def negatives(self) -> int:
        return self.rows - self.positives


class StoredExamples(Maturity, frozen=True):
    days: list[str]
    verticals: dict[str, Counts]  # `global` has all rows
    shared_ids: list[int]  # users whose rows are split one by one
    unmatchable: int = 0


EXAMPLES = Kind("examples", ExamplesParams, StoredExamples, ("examples",), added=("matchable",))
