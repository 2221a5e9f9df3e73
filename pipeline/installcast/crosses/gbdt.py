"""Proposals from boosted trees: pairs of fields that share a path, ranked by what their splits gain when held out."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray

from installcast.crosses.pool import Pair, sorted_pair
from installcast.crosses.problem import Problem, Problems, Proposals
from installcast.metrics.scores import Floats

_MOST_ROWS = 400_000
_ROUNDS = 200
_MOST_VALUES = 254
_PARAMETERS = {
    "objective": "none",
    "learning_rate": 0.1,
    "num_leaves": 24,
    "max_depth": 5,
    "min_data_in_leaf": 50,
    "min_data_per_group": 20,
    "lambda_l2": 10,
    "cat_l2": 10,
    "cat_smooth": 20,
    "feature_fraction": 0.3,
    "deterministic": True,
    "force_col_wise": True,
    "seed": 0,
    "verbose": -1,
}


def propose(problems: Problems, top_k: int) -> Proposals:
    return {vertical: _rank(problem, top_k) for vertical, problem in problems.items()}


def _rank(problem: Problem, top_k: int) -> list[Pair]:
    names, margins = problem.varying, problem.baseline.margins
    training, tuning = np.flatnonzero(problem.is_training)[:_MOST_ROWS], np.flatnonzero(~problem.is_training)
    booster = _boost(problem, training)
    leaves = np.asarray(booster.predict(_matrix(problem, tuning), pred_leaf=True))
    residuals = problem.derivatives(margins)[0][tuning]
    credit: dict[Pair, float] = Counter()
    for tree, leaf_of_row in zip(booster.dump_model()["tree_info"], leaves.T, strict=True):
        _credit(tree["tree_structure"], (), np.bincount(leaf_of_row, residuals, tree["num_leaves"]), names, credit)
    gaining = [pair for pair in problem.pairs if credit[pair] > 0]
    return sorted(gaining, key=lambda pair: -credit[pair])[:top_k]


def _boost(problem: Problem, rows: NDArray[np.intp]) -> lightgbm.Booster:
    """Trees that start from the plain model's margins, so that they are spent on interactions."""
    part = problem.take(rows)
    margins = problem.baseline.margins[rows]

    def objective(scores: Floats, _: lightgbm.Dataset) -> tuple[Floats, Floats]:
        residuals, curvatures = part.derivatives(margins + scores)
        return -residuals, curvatures

    sizes = np.array([min(problem.design.size(name), _MOST_VALUES) for name in problem.varying])
    parameters = _PARAMETERS | {"objective": objective, "feature_contri": (1 / np.sqrt(sizes)).tolist()}
    data = lightgbm.Dataset(_matrix(problem, rows), part.labels, categorical_feature=list(range(len(sizes))))
    return lightgbm.train(parameters, data, _ROUNDS)


def _matrix(problem: Problem, rows: NDArray[np.intp]) -> NDArray[np.float32]:
    columns = [problem.design.column(name)[rows] for name in problem.varying]
    return np.column_stack([np.where(codes < np.int32(_MOST_VALUES), codes, 0) for codes in columns]).astype(np.float32)


@dataclass(frozen=True)
class _Node:
    value: float
    weight: float
    residual: float  # of the held-out rows


def _credit(
    node: dict[str, Any], path: tuple[str, ...], residuals: Floats, names: tuple[str, ...], credit: dict[Pair, float]
) -> _Node:
    """Share each split's first-order gain on held-out rows among its pairs with the fields above it."""
    if "split_feature" not in node:
        return _Node(node["leaf_value"], node.get("leaf_weight", 0), residuals[node.get("leaf_index", 0)])
    field = names[node["split_feature"]]
    children = [_credit(node[side], (*path, field), residuals, names, credit) for side in ("left_child", "right_child")]
    weight = sum(child.weight for child in children)
    value = sum(child.value * child.weight for child in children) / weight
    above = set(path) - {field}
    for other in above:
        credit[sorted_pair(field, other)] += sum((each.value - value) * each.residual for each in children) / len(above)
    return _Node(value, weight, sum(child.residual for child in children))
