"""A model's metrics on its examples."""

import numpy as np
from numpy.typing import NDArray

from installcast.datasets import TRAIN, Examples
from installcast.metrics import Metrics, calibration
from installcast.model import Model
from installcast.model.candidate import MetricsByPart, UserMetrics

_TRAINING_ROWS_SCORED = 300_000


def evaluate(model: Model, examples: Examples, steps: int = 2) -> Metrics:
    return Metrics.of(examples.labels, model.predict(examples.rows, steps), examples.weights)


def evaluate_parts(model: Model, examples: Examples) -> MetricsByPart:
    gate = examples.gate
    scores = model.predict(gate.rows)
    known = np.isin(gate.users, examples.users[examples.part == TRAIN])

    def of_users(rows: NDArray[np.bool_]) -> UserMetrics:
        metrics = Metrics.of(gate.labels[rows], scores[rows], gate.weights[rows])
        return UserMetrics(**dict(metrics), share=float(gate.weights[rows].sum() / (gate.weights.sum() or 1)))

    return MetricsByPart(
        train=evaluate(model, examples.take(np.flatnonzero(examples.part == TRAIN)[:_TRAINING_ROWS_SCORED])),
        step_1=evaluate(model, gate, steps=1),
        test=Metrics.of(gate.labels, scores, gate.weights),
        calibration=calibration(gate.labels, scores, gate.weights),
        users={"known": of_users(known), "new": of_users(~known)},
    )
