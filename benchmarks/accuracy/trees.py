"""LightGBM and CatBoost, each with its own handling of categorical fields."""

from typing import Any

import catboost
import lightgbm
import numpy as np
import pandas as pd

from benchmarks.accuracy.datasets import Split
from benchmarks.accuracy.encoding import Encoder
from benchmarks.accuracy.tuning import Fitted, Peer, Settings

_MOST_ROUNDS, _PATIENCE = 3000, 30


def _fit_lightgbm(split: Split, settings: Settings, rows: pd.DataFrame, stop: pd.DataFrame | int) -> Fitted:
    encoder = Encoder(split.data, rows, settings["min_count"])

    def encode(rows: pd.DataFrame) -> np.ndarray:
        codes = encoder.codes(rows)
        others = (*encoder.counts(rows).values(), *encoder.numbers(rows).values(), *encoder.multi_hot(rows).values())
        return np.column_stack([*(codes[name] for name in encoder.categorical), *others])

    fixed = {"objective": "binary", "num_threads": 1, "verbose": -1, "seed": split.number, "min_data_per_group": 10}
    parameters = fixed | {name: value for name, value in settings.items() if name != "min_count"}
    training = lightgbm.Dataset(
        encode(rows), split.labels(rows), categorical_feature=list(range(len(encoder.categorical)))
    )
    if isinstance(stop, int):
        booster = lightgbm.train(parameters, training, stop)
    else:
        validation = training.create_valid(encode(stop), split.labels(stop))
        stopping = lightgbm.early_stopping(_PATIENCE, verbose=False)
        booster = lightgbm.train(parameters, training, _MOST_ROUNDS, [validation], callbacks=[stopping])
    return Fitted(encode, lambda matrix: booster.predict(matrix, num_threads=1), booster.current_iteration())


def _fit_catboost(split: Split, settings: Settings, rows: pd.DataFrame, stop: pd.DataFrame | int) -> Fitted:
    encoder = Encoder(split.data, rows)

    def encode(rows: pd.DataFrame, labels: Any = None) -> catboost.Pool:
        codes = encoder.codes(rows)
        lists = (pd.DataFrame(block).add_prefix(f"{name}_") for name, block in encoder.multi_hot(rows).items())
        columns = pd.DataFrame({name: codes[name] for name in encoder.categorical} | encoder.numbers(rows))
        return catboost.Pool(
            pd.concat([columns, *lists], axis=1), labels, cat_features=encoder.categorical, thread_count=1
        )

    model = catboost.CatBoostClassifier(
        iterations=stop if isinstance(stop, int) else _MOST_ROUNDS,
        has_time=split.data.dated,
        random_seed=split.number,
        thread_count=1,
        verbose=False,
        allow_writing_files=False,
        **settings,
    )
    if isinstance(stop, int):
        model.fit(encode(rows, split.labels(rows)))
    else:
        validation = encode(stop, split.labels(stop))
        model.fit(encode(rows, split.labels(rows)), eval_set=validation, early_stopping_rounds=_PATIENCE)
    return Fitted(encode, lambda pool: model.predict_proba(pool, thread_count=1)[:, 1], model.tree_count_)


LIGHTGBM = Peer(
    "lightgbm",
    _fit_lightgbm,
    grid={
        "num_leaves": (4, 8, 16, 32, 64, 128, 256),
        "extra_trees": (False, True),
        "feature_fraction": (0.15, 0.3, 0.5, 0.8),
        "min_count": (1, 3, 10, 30),
        "cat_smooth": (1, 10, 50),
        "lambda_l2": (1, 10, 100),
        "learning_rate": (0.02, 0.05, 0.1),
    },
    start={
        "num_leaves": 32,
        "extra_trees": False,
        "feature_fraction": 0.5,
        "min_count": 3,
        "cat_smooth": 10,
        "lambda_l2": 10,
        "learning_rate": 0.1,
    },
)
CATBOOST = Peer(
    "catboost",
    _fit_catboost,
    grid={
        "learning_rate": (0.02, 0.04, 0.08, 0.15),
        "depth": (4, 6, 8, 10),
        "l2_leaf_reg": (1, 3, 10, 30),
        "max_ctr_complexity": (1, 2, 4),
    },
    start={"learning_rate": 0.15, "depth": 6, "l2_leaf_reg": 3, "max_ctr_complexity": 4},
)
