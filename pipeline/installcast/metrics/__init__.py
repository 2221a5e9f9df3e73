"""Accuracy and calibration of predicted rates, with intervals that treat a user's rows as dependent."""

from installcast.metrics.intervals import Interval, auc_interval, ratio_interval
from installcast.metrics.scores import auc, bias, calibration, log_loss, row_losses, sigmoid

__all__ = [
    "Interval",
    "auc",
    "auc_interval",
    "bias",
    "calibration",
    "log_loss",
    "ratio_interval",
    "row_losses",
    "sigmoid",
]
