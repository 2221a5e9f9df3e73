"""Stored examples in memory, with their split, labels and weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from installcast.datasets.artifact import EXAMPLES, Counts, StoredExamples
from installcast.datasets.reading import read_examples, seconds_of
from installcast.datasets.revenue import revenue_of
from installcast.datasets.split import GATE, PART_OF_FOLD, TRAIN, TUNE, split_rows
from installcast.lake import Lake, Manifest
from installcast.model.encoding import split_dictionary
from installcast.schema.mapped import mapped, mapped_column, release_pages, take
from installcast.schema.roles import GLOBAL
from installcast.schema.split import Split

# A row whose outcome had less chance than this of being seen says next to nothing.
_MIN_COMPLETENESS = 0.02
_BY_TIME, _BY_USER = Split(by="time"), Split(by="user")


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
    split: Split = _BY_USER  # what gave `fold`
    # Of the value task: each install's revenue so far, and the share of the eventual one that would be seen by now.
    revenue: NDArray[np.float64] | None = None
    revenue_shares: NDArray[np.float64] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def sampled(self) -> bool:
        return self.negative_rates is not None and bool((self.negative_rates < 1).any())

    @property
    def part(self) -> NDArray[np.uint8]:
        return PART_OF_FOLD[self.fold]

    @property
    def trainable(self) -> bool:
        """Not so where every outcome is missing, or all of a vertical's rows lie on one side of a split by time."""
        return bool((self.part == TRAIN).any() and (self.part == TUNE).any())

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
        weights = mapped(rates * self.weights + (1 - rates) * (self.labels > 0))
        return Targets(mapped(self.labels * self.weights / weights), weights, mapped(-np.log(rates)))

    def take(self, rows: NDArray[Any] | slice) -> "Examples":
        """Keep the rows picked by a mask, positions or a slice."""
        if isinstance(rows, np.ndarray) and rows.dtype == np.bool_:
            rows = np.flatnonzero(rows)
        table = self.rows[rows] if isinstance(rows, slice) else _take_rows(self.rows, rows)
        columns = {name: take(column, rows) for name, column in vars(self).items() if isinstance(column, np.ndarray)}
        return replace(self, rows=table, split=self.split, **columns)


def _take_rows(table: pa.Table, rows: NDArray[Any]) -> pa.Table:
    positions, columns = pa.array(rows), []
    for column in table.columns:
        columns.append(mapped_column(column.take(positions)))
        release_pages()
    return pa.table(columns, schema=table.schema) if columns else table.take(positions)


class _Loaded(NamedTuple):
    table: pa.Table
    manifest: Manifest
    split: Split
    examples: Examples
    kept: NDArray[np.bool_]


# By task. Each vertical's fit, refit, gates and monitoring would weigh and split the whole window again.
_last_loaded: dict[str, _Loaded] = {}


def load_examples(lake: Lake, manifest: Manifest, vertical: str = GLOBAL, split: Split = _BY_TIME) -> Examples:
    """All verticals share one split, since each one's model builds on the global one."""
    table, params = read_examples(lake, manifest), EXAMPLES.params(manifest)
    naive, task = params.late_labels == "naive", manifest.kind.rpartition("/")[2]
    last = _last_loaded.get(task)
    if not (last and last.table is table and (last.manifest, last.split) == (manifest, split)):
        whole = as_examples(table, EXAMPLES.result(manifest), split, naive, params.lag_column)
        last = _last_loaded[task] = _Loaded(table, manifest, split, *whole)
    examples, kept = last.examples, last.kept
    if "payments" in manifest.files:
        revenue, shares = revenue_of(lake, manifest, table)
        examples = replace(examples, revenue=revenue, revenue_shares=np.ones(len(kept)) if naive else shares)
    if vertical != GLOBAL:
        kept = kept & pc.is_in(table["vertical"], pa.array([vertical])).to_numpy()
    return examples if kept.all() else examples.take(kept)


def as_examples(
    table: pa.Table, stored: StoredExamples, split: Split, naive: bool = False, lag_column: str | None = None
) -> tuple[Examples, NDArray[np.bool_]]:
    """Labelled rows, in the order of `row_key`, with their weights and folds; and which of them are worth keeping."""
    times, apps = mapped(seconds_of(table["event_time"])), table[lag_column] if lag_column else None
    completeness = mapped(np.ones(len(times)) if naive else stored.completeness(times, apps))
    positive, row_keys = table["label"].to_numpy(), table["row_key"].to_numpy()
    user_keys = mapped(table["user_key"].fill_null(-1).to_numpy())
    users = mapped(np.where(np.isin(user_keys, [-1, *stored.shared_ids]), row_keys, user_keys))
    rates = mapped(_negative_rates(table, stored.verticals))
    weights, mature = mapped(np.where(positive, completeness, completeness / rates)), times <= stored.mature_until
    # Labels that are taken as they stand can only judge a model once they are mature.
    evidence = mapped(weights * (mature if naive and mature.any() else completeness >= _MIN_COMPLETENESS))
    requesters = users if split.by == "user" else mapped(np.where(user_keys == -1, row_keys, user_keys))
    split, fold = split_rows(split, row_keys, requesters, table["serve_time"].to_numpy(), evidence)
    examples = Examples(
        rows=table.drop_columns(["label", "user_key", "arrival_time"]),
        labels=mapped(positive / np.maximum(completeness, _MIN_COMPLETENESS)),
        weights=weights,
        users=users,
        fold=fold,
        days=mapped(table["arrival_time"].to_numpy().astype("datetime64[D]")),
        mature=mature,
        negative_rates=rates if (rates < 1).any() else None,
        split=split,
    )
    return examples, completeness >= _MIN_COMPLETENESS


def _negative_rates(table: pa.Table, verticals: Mapping[str, Counts]) -> NDArray[np.float64]:
    """For each row, the share of its vertical's negatives that were kept. Chance moves it from the share asked for."""
    negatives = {name: counts.negatives for name, counts in verticals.items()}
    negatives[GLOBAL] -= sum(count for name, count in negatives.items() if name != GLOBAL)  # those of no vertical
    codes, names = split_dictionary(table["vertical"])
    kept = np.bincount(codes[~table["label"].to_numpy()], minlength=len(names))
    totals = np.array([negatives.get(name, 0) for name in names.to_pylist()])
    return np.asarray(np.divide(kept, totals, out=np.ones(len(kept)), where=kept > 0)[codes])
