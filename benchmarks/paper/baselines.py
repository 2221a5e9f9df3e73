"""LightGBM and an MLP as predictors in their own right, each tuned on the users who tune the logistic regression.

Both are tried from scratch and from the tuned plain LR's margins, and the better start is kept.
"""

from dataclasses import replace
from itertools import product

import lightgbm
import numpy as np
import pyarrow as pa

from installcast.crosses.discovery import Search
from installcast.crosses.mlp import SCHEDULE
from installcast.crosses.mlp_network import Network, Schedule
from installcast.crosses.search_data import SearchData
from installcast.datasets import GATE, Examples, encode_design
from installcast.metrics import sigmoid
from installcast.metrics.scores import Floats
from installcast.model import Model
from installcast.schema.roles import GLOBAL
from installcast.solver import Design

# Many-valued fields overfit quickly, so the grid is mostly about how much a value must show before it is split on.
_TREES = (
    {"num_leaves": 15, "cat_smooth": 30, "cat_l2": 50, "min_data_per_group": 100, "feature_fraction": 0.5},
    {"num_leaves": 31, "cat_smooth": 300, "cat_l2": 300, "min_data_per_group": 200, "feature_fraction": 0.3},
    {"num_leaves": 31, "cat_smooth": 3000, "cat_l2": 100, "min_data_per_group": 200, "feature_fraction": 0.5},
)
_ALL_TREES = {"objective": "binary", "learning_rate": 0.1, "lambda_l2": 20, "deterministic": True, "verbose": -1}
_MOST_ROUNDS, _PATIENCE = 500, 20
SCHEDULES = (SCHEDULE, replace(SCHEDULE, l2=SCHEDULE.l2 / 5, damping=SCHEDULE.damping / 5))


def baseline_scores(search: Search, examples: Examples, plain: Model, rows: pa.Table) -> dict[str, Floats]:
    """Each baseline's probabilities for `rows`, from the examples that `search` and `plain` were made of, unsampled."""
    problem, design = search.by_vertical[GLOBAL], encode_design(plain.fields, search.encoders, rows)
    starts = [
        (constant_margins(problem, len(problem)), constant_margins(problem, design.rows)),
        (plain.margins(examples.rows)[examples.part != GATE], plain.margins(rows)),
    ]
    numeric = {field.name for field in plain.fields if field.numeric}
    tried = {
        "lightgbm": [_trees(problem, design, numeric, *choice) for choice in product(starts, _TREES)],
        "mlp": [_network(problem, design, *choice) for choice in product(starts, SCHEDULES)],
    }
    return {name: sigmoid(min(results, key=lambda result: result[0])[1]) for name, results in tried.items()}


def constant_margins(problem: SearchData, rows: int) -> Floats:
    rate = np.average(problem.labels, weights=problem.weights * problem.is_training)
    return np.full(rows, np.log(rate / (1 - rate)))


def _trees(
    problem: SearchData, design: Design, numeric: set[str], start: tuple[Floats, Floats], parameters: dict[str, float]
) -> tuple[float, Floats]:
    categorical = [at for at, name in enumerate(design.names) if name not in numeric]
    training, tuning = (
        lightgbm.Dataset(
            _matrix(problem.design.take(rows)),
            problem.labels[rows],
            weight=problem.weights[rows],
            init_score=start[0][rows],
            categorical_feature=categorical,
        )
        for rows in (problem.is_training, ~problem.is_training)
    )
    stopping = lightgbm.early_stopping(_PATIENCE, verbose=False)
    booster = lightgbm.train(_ALL_TREES | parameters, training, _MOST_ROUNDS, [tuning], callbacks=[stopping])
    return booster.best_score["valid_0"]["binary_logloss"], start[1] + booster.predict(_matrix(design), raw_score=True)


def _network(
    problem: SearchData, design: Design, start: tuple[Floats, Floats], schedule: Schedule
) -> tuple[float, Floats]:
    network, loss = Network(problem, schedule).trained(problem, start[0], schedule)
    return loss, start[1] + network.margins(design)


def _matrix(design: Design) -> np.ndarray:
    return np.column_stack(design.columns).astype(np.float32)
