"""Penalised logistic regression on categorical fields, by one Newton step a field."""

from installcast.solver.design import Design, Fit, narrow
from installcast.solver.newton import fit

__all__ = ["Design", "Fit", "fit", "narrow"]
