"""The metrics that are stored and shown for any set of scored rows."""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import AfterValidator, BaseModel

from installcast.metrics.scores import Column, Floats, auc, bias, log_loss, ratio


def _if_finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


_Metric = Annotated[float | None, AfterValidator(_if_finite)]


class Metrics(BaseModel, frozen=True):
    """A metric that the rows do not define is None."""

    rows: int
    positives: int
    log_loss: _Metric
    constant_log_loss: _Metric
    auc: _Metric
    bias: _Metric

    @classmethod
    def of(cls, labels: Column, probabilities: Column, weights: Column) -> Self:
        return cls(
            rows=len(labels),
            positives=int(np.count_nonzero(labels)),
            log_loss=log_loss(labels, probabilities, weights),
            constant_log_loss=log_loss(labels, best_constant(labels, weights), weights),
            auc=auc(labels, probabilities, weights),
            bias=bias(labels, probabilities, weights),
        )


def best_constant(labels: Column, weights: Column) -> Floats:
    """For each row, the one probability that gives these rows the least log loss."""
    return np.full(len(labels), ratio((weights * labels).sum(), weights.sum()))
