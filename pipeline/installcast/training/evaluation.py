"""A model's metrics on a set of examples."""

import math

import numpy as np

from installcast.datasets import Examples
from installcast.metrics import auc, bias, log_loss
from installcast.model import Model


def evaluate(model: Model, examples: Examples, steps: int = 2) -> dict[str, float]:
    """Log loss, beside that of the best constant on these rows, AUC and bias. A metric that is undefined is NaN."""
    labels, weights = examples.labels, examples.weights
    counts = {"rows": len(examples), "positives": int(np.count_nonzero(labels))}
    if not len(examples):
        return dict.fromkeys(("log_loss", "constant_log_loss", "auc", "bias"), math.nan) | counts
    scores = model.predict(examples.rows, steps)
    constant = np.full(len(labels), np.average(labels, weights=weights))
    return {
        "log_loss": log_loss(labels, scores, weights),
        "constant_log_loss": log_loss(labels, constant, weights),
        "auc": auc(labels, scores, weights),
        "bias": bias(labels, scores, weights),
        **counts,
    }
