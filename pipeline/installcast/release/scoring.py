"""Choosing the held-out rows for the gates, and scoring them with a candidate and its baselines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.special import logit

from installcast.attribution import ATTRIBUTED, event_view
from installcast.config import Settings
from installcast.datasets import EXAMPLES, GATE, Examples, define_model_rows
from installcast.lake import ADMITTED, Lake, Manifest, Runtime
from installcast.metrics import Metrics, best_constant, sigmoid
from installcast.model import Model
from installcast.model.encoding import as_numbers
from installcast.schema.columns import BUILT_IN_FIELDS
from installcast.schema.roles import STREAMS, Task
from installcast.training.recalibration import mean_shift

MOST_ROWS_SCORED = 200_000  # of those that a model learnt from
# With this many, bias is known to about 10% at the gates' confidence.
_WANTED_POSITIVES = 600
_SAMPLED_LABELS = 16


@dataclass(frozen=True)
class Scored:
    examples: Examples
    scores: NDArray[np.float64]

    @property
    def positives(self) -> int:
        return int(np.count_nonzero(self.examples.labels))

    @property
    def constant(self) -> NDArray[np.float64]:
        """The best constant for these very rows."""
        return best_constant(self.examples.labels, self.examples.weights)

    def take(self, rows: NDArray[np.bool_]) -> "Scored":
        return self if rows.all() else Scored(self.examples.take(rows), self.scores[rows])

    def levelled(self, rows: NDArray[np.bool_]) -> "Scored":
        """With the log odds of `rows` moved alike, until they expect the positives that those have."""
        if not rows.any():
            return self
        margins, scores = logit(np.clip(self.scores[rows], 1e-12, 1 - 1e-12)), self.scores.copy()
        scores[rows] = sigmoid(margins + mean_shift(margins, self.examples.take(rows)))
        return Scored(self.examples, scores)

    def known(self) -> "Scored":
        return self.take(~np.isnan(self.scores))

    def metrics(self) -> Metrics:
        return Metrics.of(self.examples.labels, self.scores, self.examples.weights)


def on_days(examples: Examples, days: Sequence[date]) -> NDArray[np.bool_]:
    return np.isin(examples.days, np.array(days, "datetime64[D]"))


def newest_days(examples: Examples, days: int) -> NDArray[np.bool_]:
    """The rows of the newest `days` with mature labels, and of more days while the gate rows' positives are few.

    Rows whose labels are corrected for lag come in only after every mature one.
    """
    number = examples.days.astype(np.int64)
    preference = number + examples.mature * (np.ptp(number) + 1)
    levels, level_of_row = np.unique(-preference, return_inverse=True)
    positives = np.bincount(level_of_row[(examples.part == GATE) & (examples.labels > 0)], minlength=len(levels))
    mature_days = len(np.unique(number[examples.mature & (examples.part == GATE)]))
    enough = int(np.searchsorted(np.cumsum(positives), _WANTED_POSITIVES)) + 1
    return np.asarray(level_of_row < max(enough, min(days, mature_days or days)))


def judged_days(examples: Examples, stored: Manifest, days: int) -> NDArray[np.bool_]:
    """The rows of the days that gates look at. The newest are not mature, and count if they are corrected for lag."""
    chosen = newest_days(examples, days)
    return chosen | ~examples.mature if EXAMPLES.params(stored).late_labels == "corrected" else chosen


def label_sample(examples: Examples) -> dict[int, bool] | None:
    """A few rows of each label, where the rows' keys decide the split."""
    if examples.split.by != "row":
        return None
    keys, positive = examples.rows["row_key"].to_numpy(), examples.labels > 0
    return {key: label for label in (False, True) for key in keys[positive == label][:_SAMPLED_LABELS].tolist()}


def renumbered(examples: Examples, sample: Mapping[int, bool]) -> bool:
    """A row with no id is known by its position, so in a file that was written anew an old key names another row."""
    keys = examples.rows["row_key"].to_numpy()
    found = np.flatnonzero(np.isin(keys, list(sample)))
    return bool(sum(sample[keys[row]] != (examples.labels[row] > 0) for row in found) > len(found) / 5)


def production_columns(settings: Settings) -> dict[Task, str | None]:
    return {task: settings.role_column(f"production_p{task}") for task in settings.tasks}


def production_scored(column: str | None, examples: Examples) -> Scored | None:
    """The scores of the system that served the rows, where the log has them, and else NaN."""
    if column is None:
        return None
    numbers = as_numbers(examples.rows[column])
    return Scored(examples, np.where((numbers >= 0) & (numbers <= 1), numbers, np.nan))


def rows_for(runtime: Runtime, model: Model, task: Task, stored: Manifest, examples: Examples) -> pa.Table:
    """The examples' rows as `model` reads them. Where it has other fields than theirs, these are looked up afresh."""
    columns = {field.column for field in model.fields}
    if set(model.lookups) <= set(EXAMPLES.params(stored).lookups) and columns <= set(examples.rows.column_names):
        return examples.rows
    return _look_up(runtime, model, task, stored, examples.rows["row_key"])


def events_of(lake: Lake, task: Task, examples: Manifest) -> list[Manifest]:
    """The days of events that the stored examples were made from."""
    kinds = (ADMITTED.path(STREAMS[task][0]), ATTRIBUTED.path(STREAMS[task][0]))
    read = (name.rpartition("/")[::2] for name in examples.inputs)
    return [found for kind, key in read if kind in kinds and (found := lake.manifest(kind, key))]


def _look_up(runtime: Runtime, model: Model, task: Task, stored: Manifest, keys: pa.ChunkedArray) -> pa.Table:
    columns = {field.column for field in model.fields}
    derived = {*BUILT_IN_FIELDS, "user_id", *(column for lookup in model.lookups for column in lookup.columns)}
    own = sorted((columns | {lookup.on for lookup in model.lookups}) - derived)
    with runtime.duckdb() as engine:
        event_view(runtime, engine, "parents", events_of(runtime.lake, task, stored), own)
        engine.load("wanted", pa.table({"row_key": keys}))
        selected = ", ".join(["row_key", "user_id", "serve_time", *own])
        engine.define("chosen", f"SELECT {selected} FROM parents WHERE row_key IN (SELECT row_key FROM wanted)")
        define_model_rows(runtime, engine, "chosen", model.lookups, "featured")
        found = engine.query(f"SELECT row_key, {', '.join(sorted(columns))} FROM featured")
    return found.take(pc.index_in(keys, value_set=found["row_key"].combine_chunks()))
