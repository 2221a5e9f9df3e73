"""Logistic regression on categorical fields, by one Newton step a field.

`fit` minimises a penalised loss with given penalties. `fit_joint` adds factors and lists, and learns its penalties.
"""

from installcast.solver.design import Design, Fit, narrow
from installcast.solver.joint import fit_joint
from installcast.solver.newton import fit
from installcast.solver.posterior import Estimate, Posterior

__all__ = ["Design", "Estimate", "Fit", "Posterior", "fit", "fit_joint", "narrow"]
