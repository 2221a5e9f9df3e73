"""Fitting and tuning the two-step logistic regression."""

from installcast.training.candidate import candidate_kind, candidate_step
from installcast.training.evaluation import MetricsByPart, evaluate
from installcast.training.tuning import Penalty, Trial
from installcast.training.two_step import Trained, refit_model, train_model

__all__ = [
    "MetricsByPart",
    "Penalty",
    "Trained",
    "Trial",
    "candidate_kind",
    "candidate_step",
    "evaluate",
    "refit_model",
    "train_model",
]
