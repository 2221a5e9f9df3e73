"""Accuracy and calibration of predicted rates, with intervals that treat a user's rows as dependent."""

from installcast.metrics.intervals import Interval, auc_interval, ratio_interval
from installcast.metrics.scores import CalibrationBin, auc, bias, calibration, log_loss, row_losses, sigmoid
from installcast.metrics.summary import Metrics, best_constant

__all__ = [
    "CalibrationBin",
    "Interval",
    "Metrics",
    "auc",
    "auc_interval",
    "best_constant",
    "bias",
    "calibration",
    "log_loss",
    "ratio_interval",
    "row_losses",
    "sigmoid",
]
