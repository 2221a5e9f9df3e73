"""Stored examples in memory, with their split, labels and weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from installcast.datasets.artifact import EXAMPLES, Counts
from installcast.datasets.reading import read_examples
from installcast.datasets.split import GATE, PART_OF_FOLD, TRAIN, TUNE, assign_folds
from installcast.lake import Lake, Manifest
from installcast.model.encoding import split_dictionary
from installcast.schema.roles import GLOBAL

# A row whose outcome had less chance than this of being seen says next to nothing.
_MIN_COMPLETENESS = 0.02


@dataclass(frozen=True)
class Targets:
    """What a fit is given for each row. The offsets are no part of the fitted model's scores."""

    labels: NDArray[np.float64]
    weights: NDArray[np.float64]
    offsets: NDArray[np.float64]

    def take(self, rows: NDArray[np.bool_]) -> "Targets":
        return Targets(self.labels[rows], self.weights[rows], self.offsets[rows])

    def without(self, rows: NDArray[np.bool_]) -> "Targets":
        return replace(self, weights=self.weights * ~rows)


@dataclass(frozen=True)
class Examples:
    """Rows in a fixed pseudo-random order, so that the first n are a sample.

    Where an eventual outcome has been seen with probability F, a row has label y / F and weight F. The gradient of
    its loss is then F p - y, which is zero on average at the true p. A sampled negative's weight is also divided by
    the sampling rate. So weighted metrics are those of all rows with complete labels. Models are fitted to `targets`.
    """

    rows: pa.Table
    labels: NDArray[np.float64]
    weights: NDArray[np.float64]
    users: NDArray[np.int64]  # the row's own key where it has no real user
    fold: NDArray[np.uint8]
    days: NDArray[np.datetime64]
    mature: NDArray[np.bool_]
    negative_rates: NDArray[np.float64] | None = None  # None where no negatives were left out

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def sampled(self) -> bool:
        return self.negative_rates is not None and bool((self.negative_rates < 1).any())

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

    def targets(self) -> Targets:
        """Where a share r of the negatives was kept, the log odds are offset by -log r and no row is weighted up.

        A weight of 1 / r would overstate what a few kept negatives say, and values that have none would score too high.
        A positive's weight is 1 - r (1 - F), and its label the inverse, so the mean gradient is still 0 at the true p.
        """
        if self.negative_rates is None:
            return Targets(self.labels, self.weights, np.zeros(len(self)))
        rates = self.negative_rates
        weights = rates * self.weights + (1 - rates) * (self.labels > 0)
        return Targets(self.labels * self.weights / weights, weights, -np.log(rates))

    def take(self, rows: NDArray[Any] | slice) -> "Examples":
        """Keep the rows picked by a mask, positions or a slice."""
        if isinstance(rows, np.ndarray) and rows.dtype == np.bool_:
            rows = np.flatnonzero(rows)
        table = self.rows[rows] if isinstance(rows, slice) else self.rows.take(rows)
        columns = {name: column[rows] for name, column in vars(self).items() if isinstance(column, np.ndarray)}
        return replace(self, rows=table, **columns)


def load_examples(lake: Lake, manifest: Manifest, vertical: str = GLOBAL, split_seed: int = 0) -> Examples:
    table = read_examples(lake.paths([manifest], "examples"))
    if vertical != GLOBAL:
        table = table.filter(pc.is_in(table["vertical"], pa.array([vertical])))
    stored, naive = EXAMPLES.result(manifest), EXAMPLES.params(manifest).late_labels == "naive"
    times = table["event_time"].to_numpy().astype("datetime64[us]").astype(np.int64) / 1e6
    completeness = np.ones(len(times)) if naive else stored.completeness(times)
    positive, row_keys = table["label"].to_numpy(), table["row_key"].to_numpy()
    user_keys = table["user_key"].fill_null(-1).to_numpy()
    users = np.where(np.isin(user_keys, [-1, *stored.shared_ids]), row_keys, user_keys)
    rates = _negative_rates(table, stored.verticals)
    examples = Examples(
        rows=table.drop_columns(["label", "negative_rate", "user_key", "arrival_time"]),
        labels=positive / np.maximum(completeness, _MIN_COMPLETENESS),
        weights=np.where(positive, completeness, completeness / rates),
        users=users,
        fold=assign_folds(users, split_seed),
        days=table["arrival_time"].to_numpy().astype("datetime64[D]"),
        mature=times <= stored.mature_until,
        negative_rates=rates if (rates < 1).any() else None,
    )
    informative = completeness >= _MIN_COMPLETENESS
    return examples if informative.all() else examples.take(informative)


def _negative_rates(table: pa.Table, verticals: Mapping[str, Counts]) -> NDArray[np.float64]:
    """For each row, the share of its vertical's negatives that were kept. Chance moves it from the share asked for."""
    negatives = {name: counts.negatives for name, counts in verticals.items()}
    negatives[GLOBAL] -= sum(count for name, count in negatives.items() if name != GLOBAL)  # those of no vertical
    codes, names = split_dictionary(table["vertical"])
    kept = np.bincount(codes[~table["label"].to_numpy()], minlength=len(names))
    totals = np.array([negatives.get(name, 0) for name in names.to_pylist()])
    return np.asarray(np.divide(kept, totals, out=np.ones(len(kept)), where=kept > 0)[codes])
