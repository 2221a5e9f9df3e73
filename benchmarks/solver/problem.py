"""A simulated click problem of 30 skewed fields: nested hierarchies, flat fields and pruned crosses."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from installcast.metrics import log_loss, sigmoid
from installcast.solver import Design, narrow

# Each hierarchy runs from its finest level, which is drawn, to its coarsest. A level decides those after it.
HIERARCHIES = (
    {"creative": 60_000, "campaign": 6_000, "advertiser": 600, "vertical": 12},
    {"placement": 40_000, "site": 5_000, "publisher": 400},
    {"city": 20_000, "region": 500, "country": 40},
    {"device_model": 4_000, "device_brand": 60},
    {"os_version": 40, "os": 3},
    {"user": 1_000_000},
    {"interest": 300},
    {"carrier": 150},
    {"hour": 24},
    {"age": 8},
    {"connection": 4},
)
CROSSES = (
    ("campaign", "site"),
    ("creative", "publisher"),
    ("advertiser", "placement"),
    ("campaign", "interest"),
    ("advertiser", "city"),
    ("site", "device_model"),
    ("advertiser", "age"),
    ("publisher", "hour"),
    ("vertical", "os_version"),
    ("country", "carrier"),
)
MIN_COUNT = 3
BASE_LOG_ODDS = -3.2
FIELD_EFFECT, CROSS_EFFECT = 0.22, 0.15


@dataclass(frozen=True)
class Problem:
    train: Design
    train_labels: NDArray[np.float64]
    held_out: Design
    held_out_labels: NDArray[np.float64]

    def held_out_loss(self, margins: NDArray[np.float64]) -> float:
        return log_loss(self.held_out_labels, sigmoid(margins))


def simulate(rows: int, seed: int = 0) -> Problem:
    """`rows` training rows, and a quarter as many held out. Values rare in training share code 0."""
    random = np.random.default_rng(seed)
    total = rows + rows // 4
    values = {}
    for hierarchy in HIERARCHIES:
        values.update(_draw_hierarchy(hierarchy, total, random))
    effects = dict.fromkeys(values, FIELD_EFFECT)
    for first, second in CROSSES:
        name = f"{first} x {second}"
        values[name] = np.unique(values[first] * (values[second].max() + 1) + values[second], return_inverse=True)[1]
        effects[name] = CROSS_EFFECT

    margins = np.full(total, BASE_LOG_ODDS)
    for name, column in values.items():
        effect = random.normal(0, effects[name], column.max() + 1)[column]
        margins += effect - effect.mean()
    labels = (random.random(total) < sigmoid(margins)).astype(np.float64)

    columns, sizes = zip(*(_prune(column, rows) for column in values.values()), strict=True)
    design = Design(tuple(values), columns, sizes)
    return Problem(design.take(slice(rows)), labels[:rows], design.take(slice(rows, None)), labels[rows:])


def _draw_hierarchy(levels: dict[str, int], rows: int, random: np.random.Generator) -> dict[str, NDArray[np.int64]]:
    columns = {}
    column, finer_size = np.arange(rows), rows
    for name, size in levels.items():
        popularity = 1 / np.arange(3, size + 3)  # Zipf's law, with a flatter head.
        drawn = np.repeat(random.permutation(size), random.multinomial(finer_size, popularity / popularity.sum()))
        columns[name] = column = random.permutation(drawn)[column]
        finer_size = size
    return columns


def _prune(column: NDArray[np.int64], training_rows: int) -> tuple[NDArray[np.integer], int]:
    kept = np.bincount(column[:training_rows], minlength=column.max() + 1) >= MIN_COUNT
    size = int(kept.sum()) + 1
    return narrow((np.cumsum(kept) * kept)[column], size), size
