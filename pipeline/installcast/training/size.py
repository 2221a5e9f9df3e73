"""The size of a payer's revenue, as a model whose probability is its share of a cap.

The cap keeps a few huge payers from deciding whose ads are worth most. What they paid beyond it is spread over all
payers alike, so that totals stay right.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from installcast.config.modelling import Training
from installcast.datasets import Examples, ModelInputs
from installcast.datasets.revenue import cap_of
from installcast.model import Model
from installcast.solver import fit_joint
from installcast.training.joint_design import Column, JointDesign

_LEAST_COUNT = 5  # of payers, for a value to have a weight
_MOST_EXCESS = 2  # times what a log-normal tail would have beyond the cap


def with_size(model: Model, examples: Examples, inputs: ModelInputs, prior: Model | None) -> Model:
    """Payers are few, so a vertical keeps the size of its `prior`, the global model."""
    if prior:
        return replace(model, size=prior.size)
    assert examples.revenue is not None
    payers = examples.take(examples.revenue > 0)
    if not len(payers):
        return replace(model, size=Model((), inputs.lookups, {}, (0.0, 0.0), (), scale=0))
    assert payers.revenue is not None and payers.revenue_shares is not None
    # Of a young install, both the first payment and the later ones may be still to come.
    seen = np.clip(payers.revenue_shares * payers.labels, 0.05, 1)
    sizes = payers.revenue / seen
    cap = cap_of(sizes)
    columns = [Column((field.name,)) for field in inputs.fields]
    coded = JointDesign(
        payers, replace(inputs, user=None), [each.fields for each in columns], Training(min_count=_LEAST_COUNT), None
    )
    # Halved, so that where all pay alike the log odds are still finite.
    fitted = fit_joint(coded.design(columns), np.minimum(sizes / cap, 1) / 2, row_weights=seen)
    return replace(model, size=replace(coded.model(columns, fitted), scale=2 * cap * _tail_factor(sizes, seen, cap)))


def _tail_factor(sizes: NDArray[np.float64], weights: NDArray[np.float64], cap: float) -> float:
    """The mean over the capped mean. One payer can make the excess any size, so it is bounded by the others' spread."""
    excess, share = np.average(np.maximum(sizes - cap, 0), weights=weights), float(np.mean(sizes > cap))
    if not 0 < share < 0.5:
        return 1.0
    at_cap = float(ndtri(1 - share))
    spread = math.log(cap / float(np.median(sizes))) / at_cap
    usual = cap * (math.exp(spread**2 / 2 - spread * at_cap) * float(ndtr(spread - at_cap)) - share)
    return 1 + min(float(excess), _MOST_EXCESS * usual) / float(np.average(np.minimum(sizes, cap), weights=weights))
