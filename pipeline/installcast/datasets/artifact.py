"""What is stored of a task's examples: each day's rows and labels, and the window as of a day."""

from datetime import date
from typing import Literal

from pydantic import BaseModel, Field

from installcast.datasets.labels import Maturity
from installcast.lake import Kind, NoResult, Params
from installcast.model import Lookup
from installcast.schema.columns import BUILT_IN_FIELDS

OUTCOME_TIME = "outcome_time"  # the column that says when a positive label became known
ROW_COLUMNS = ("row_key", "user_id", "user_key", "serve_time", "event_time", "arrival_time")
SAMPLING_STEPS = 1_000_000  # a negative is kept if its key's remainder by this is small enough


class _RowParams(Params, frozen=True):
    columns: list[str]
    lookups: list[Lookup]
    vertical: str | None  # its column
    matchable: str = "TRUE"  # SQL for the events that an outcome could be matched to; the others have no label
    # Where examples have an `OUTCOME_TIME`: the days after which an outcome with no time of its own is known.
    outcome_wait_days: int | None = Field(None, exclude_if=lambda value: value is None)

    @property
    def own_columns(self) -> list[str]:
        """Those that the events hold themselves."""
        derived = {*BUILT_IN_FIELDS, "user_id", *(column for lookup in self.lookups for column in lookup.columns)}
        return [column for column in self.columns if column not in derived]


class DayExamplesParams(_RowParams, frozen=True):
    negative_rates: dict[str, float] | None  # by vertical, 1 if absent; None where the window is not sampled


class CountsParams(Params, frozen=True):
    campaign: str  # the columns of the counts
    count: str
    click_campaign: str
    delay_days: tuple[float, float]


class ExamplesParams(_RowParams, frozen=True):
    gaps: tuple[date, ...]
    final: bool
    window_days: int | float  # as given, since 7 and 7.0 have different fingerprints
    negative_rate: int | float
    max_negatives: int
    late_labels: Literal["corrected", "matured", "naive"]
    lag_column: str | None = Field(None, exclude_if=lambda value: value is None)
    counts: CountsParams | None = Field(None, exclude_if=lambda value: value is None)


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
    sampling: dict[str, float] = {}  # the negative rates below 1; here `global` has the rows of no vertical


DAY_EXAMPLES = Kind("day_examples", DayExamplesParams, NoResult, ("examples", "labels"))
# It lists the files of its days and of their payments, and writes only those that concern counts.
_TABLES = ("examples", "labels", "payments", "counts", "counted_clicks")
EXAMPLES = Kind("examples", ExamplesParams, StoredExamples, _TABLES, added=("matchable",))
