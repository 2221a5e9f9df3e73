"""Fitting models: jointly, or in the paper's two steps."""

from installcast.training.candidate import candidate_step
from installcast.training.evaluation import evaluate
from installcast.training.methods import refit_model, train_model
from installcast.training.trained import Trained

__all__ = ["Trained", "candidate_step", "evaluate", "refit_model", "train_model"]
