"""Fitting and tuning the two-step logistic regression."""

from installcast.training.candidate import candidate_step
from installcast.training.evaluation import evaluate
from installcast.training.two_step import Trained, refit_model, train_model

__all__ = ["Trained", "candidate_step", "evaluate", "refit_model", "train_model"]
