"""Stored examples in memory, with their split, labels and weights."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from installcast.datasets.labels import Maturity
from installcast.datasets.reading import read_examples
from installcast.datasets.split import GATE, PART_OF_FOLD, TRAIN, TUNE, assign_folds
from installcast.lake import Manifest, Project
from installcast.schema.roles import GLOBAL

# A row whose outcome had less chance than this of being seen says next to nothing.
_MIN_COMPLETENESS = 0.02


@dataclass(frozen=True)
class Examples:
    """Rows in a fixed pseudo-random order, so that the first n are a sample.

    Where an eventual outcome has been seen with probability F, a row has label y / F and weight F. The gradient of
    its loss is then F p - y, which is zero on average at the true p. A sampled negative's weight is also divided by
    the sampling rate. So weighted fits and metrics are those of all rows with complete labels.
    """

    rows: pa.Table
    labels: NDArray[np.float64]
    weights: NDArray[np.float64]
    users: NDArray[np.int64]  # the row's own key where it has no real user
    fold: NDArray[np.uint8]
    days: NDArray[np.datetime64]
    mature: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def part(self) -> NDArray[np.uint8]:
        return PART_OF_FOLD[self.fold]

    @property
    def train(self) -> "Examples":
        return self.take(self.part == TRAIN)

    @property
    def tune(self) -> "Examples":
        return self.take(self.part == TUNE)

    @property
    def gate(self) -> "Examples":
        return self.take(self.part == GATE)

    def take(self, rows: NDArray[Any] | slice) -> "Examples":
        """Keep the rows picked by a mask, positions or a slice."""
        if isinstance(rows, np.ndarray) and rows.dtype == np.bool_:
            rows = np.flatnonzero(rows)
        table = self.rows[rows] if isinstance(rows, slice) else self.rows.take(rows)
        return Examples(table, *(getattr(self, field.name)[rows] for field in fields(self)[1:]))


def load_examples(project: Project, manifest: Manifest, vertical: str = GLOBAL) -> Examples:
    table = read_examples(project.lake.paths([manifest], "examples"))
    if vertical != GLOBAL:
        table = table.filter(pc.is_in(table["vertical"], pa.array([vertical])))
    training, maturity = project.settings.training, Maturity.model_validate(manifest.facts)
    times = table["event_time"].to_numpy().astype("datetime64[us]").astype(np.int64) / 1e6
    completeness = np.ones(len(times)) if training.late_labels == "naive" else maturity.completeness(times)
    positive, row_keys = table["label"].to_numpy(), table["row_key"].to_numpy()
    user_keys = table["user_key"].fill_null(-1).to_numpy()
    users = np.where(np.isin(user_keys, [-1, *manifest.facts["shared_ids"]]), row_keys, user_keys)
    examples = Examples(
        rows=table.drop_columns(["label", "negative_rate", "user_key", "arrival_time"]),
        labels=positive / np.maximum(completeness, _MIN_COMPLETENESS),
        weights=np.where(positive, completeness, completeness / table["negative_rate"].to_numpy()),
        users=users,
        fold=assign_folds(users, training.split_seed),
        days=table["arrival_time"].to_numpy().astype("datetime64[D]"),
        mature=times <= maturity.mature_until,
    )
    informative = completeness >= _MIN_COMPLETENESS
    return examples if informative.all() else examples.take(informative)
