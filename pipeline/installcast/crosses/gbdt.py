"""Proposals from boosted trees: pairs of fields that share a path, ranked by what their splits gain when held out."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray

from installcast.crosses.search_data import DataByVertical, Proposals, SearchData, by_each_vertical
from installcast.metrics.scores import Floats
from installcast.model import Cross

_MOST_ROWS = 400_000
_ROUNDS, _ROWS_PER_ROUND = (75, 200), 200
_MANY_VALUES, _MOST_VALUES = 50, 254
_SHARE_OF_FIELDS, _LEAST_FIELDS = 0.3, 3
_PARAMETERS = {
    "learning_rate": 0.1,
    "num_leaves": 24,
    "max_depth": 5,
    "min_data_in_leaf": 50,
    "min_data_per_group": 20,
    "lambda_l2": 10,
    "cat_l2": 10,
    "cat_smooth": 20,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,  # its threads spin while they wait, which beside another task is many times slower than one
    "seed": 0,
    "feature_pre_filter": False,
    "verbose": -1,
}


def propose(by_vertical: DataByVertical, top_k: int) -> Proposals:
    return by_each_vertical(by_vertical, "gbdt", lambda _, data: _rank(data, top_k))


def _rank(whole: SearchData, top_k: int) -> list[Cross]:
    data, margins = whole.thinned()
    training, tuning = np.flatnonzero(data.is_training)[:_MOST_ROWS], np.flatnonzero(~data.is_training)
    residuals = data.derivatives(margins)[0][tuning]
    rounds = int(np.clip(len(training) // _ROWS_PER_ROUND, *_ROUNDS))
    # Beside fields of few values, those of many are held back and seldom meet. So they also get trees of their own.
    wide = tuple(name for name in data.varying if data.design.size(name) > _MANY_VALUES)
    learnt, held_out = data.take(training), data.take(tuning)
    credit: dict[Cross, float] = defaultdict(float)
    for names, count in ((data.varying, rounds), (wide, rounds // 3)):
        if len(names) < 2:
            continue
        booster = _boost(learnt, margins[training], names, count)
        found = booster.predict(_matrix(held_out, names), pred_leaf=True, num_threads=1)
        leaves = np.asarray(found).reshape(len(tuning), -1)
        for tree, leaf_of_row in zip(booster.dump_model()["tree_info"], leaves.T, strict=True):
            _credit(tree["tree_structure"], (), np.bincount(leaf_of_row, residuals, tree["num_leaves"]), names, credit)
    gaining = [pair for pair in whole.pairs if credit[pair] > 0]
    return sorted(gaining, key=lambda pair: -credit[pair])[:top_k]


def _boost(data: SearchData, margins: Floats, names: tuple[str, ...], rounds: int) -> lightgbm.Booster:
    """Trees that start from the plain model's margins, so that they are spent on interactions."""

    def objective(scores: Floats, _: lightgbm.Dataset) -> tuple[Floats, Floats]:  # LightGBM's takes no label above 1
        residuals, curvatures = data.derivatives(margins + scores)
        return -residuals, curvatures

    sizes = np.array([min(data.design.size(name), _MOST_VALUES) for name in names])
    parameters = _PARAMETERS | {
        "objective": objective,
        # Chance gains grow with a field's values, and would win every split.
        "feature_contri": (1 / np.sqrt(sizes)).tolist(),
        # A tree with few fields to choose from also splits on one that has no effect alone, and then sees its partner.
        "feature_fraction": min(max(_SHARE_OF_FIELDS, _LEAST_FIELDS / len(names)), 1),
    }
    dataset = lightgbm.Dataset(_matrix(data, names), data.labels, categorical_feature=list(range(len(names))))
    return lightgbm.train(parameters, dataset, rounds)


def _matrix(data: SearchData, names: tuple[str, ...]) -> NDArray[np.float32]:
    """Codes run from the commonest value to the rarest, which are pooled."""
    matrix = np.column_stack([data.design.column(name) for name in names]).astype(np.float32)
    matrix[matrix >= _MOST_VALUES] = 0
    return matrix


@dataclass(frozen=True)
class _Node:
    value: float
    weight: float
    residual: float  # of the held-out rows


def _credit(
    node: dict[str, Any],
    path: tuple[str, ...],
    residuals: NDArray[Any],
    names: tuple[str, ...],
    credit: dict[Cross, float],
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
        credit[tuple(sorted((field, other)))] += sum((each.value - value) * each.residual for each in children) / len(
            above
        )
    return _Node(value, weight, sum(child.residual for child in children))
