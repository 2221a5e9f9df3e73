"""Reverse engineering: which pairs of fields a network's top hidden layer has learnt to combine.

Each hidden output is regressed, with an L1 penalty, on the one-hot features and their products (the paper's equation
5.2). A million features have 5e11 products, so only those of screened pairs of fields that occur together are used.
"""

import warnings

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso

from installcast.crosses.screening import Screen
from installcast.crosses.search_data import SearchData, cross_codes
from installcast.metrics.scores import Floats
from installcast.model import Cross
from installcast.solver import Design

_SCREENED_PER_PROPOSAL = 1.5
_LEAST_ROWS = 5  # of a product
_BACKFITS = 3
_LASSO_SWEEPS = 10
# A product enters once its rows' residuals sum to this many standard deviations of one row's.
_L1 = 4.0


def rank_pairs(
    data: SearchData, hidden: NDArray[np.float32], output_weights: NDArray[np.float32], top_k: int
) -> list[Cross]:
    """Rank by the mean square of a pair's weights, with the hidden units combined as the output layer combines them."""
    design = data.design.select(data.varying)
    live = np.flatnonzero(hidden.std(axis=0) * np.abs(output_weights) > 1e-6)
    if not len(live):
        return []
    # Scaled by its output weight, each unit is in log odds, and the units add up to the network's margin.
    remainder = _without_own_effects(design, (hidden[:, live] * output_weights[live]).astype(np.float64))
    pairs = _screen(data, design, remainder.sum(axis=1))[: round(top_k * _SCREENED_PER_PROPOSAL)]
    if not pairs:
        return []
    products = [cross_codes(design, pair, _LEAST_ROWS)[1] for pair in pairs]
    blocks = [*map(_one_hot, design.columns), *(_one_hot(codes)[:, 1:] for codes in products)]
    lasso = Lasso(alpha=_L1 * remainder.std() / len(data), max_iter=_LASSO_SWEEPS, fit_intercept=False)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # a ranking settles early
        weights = np.atleast_2d(lasso.fit(sparse.hstack(blocks, format="csc"), remainder).coef_).sum(axis=0)
    by_block = np.split(weights, np.cumsum([block.shape[1] for block in blocks])[:-1])
    first = len(design.names)
    sizes = {pair: float(np.var(blocks[first + at] @ by_block[first + at])) for at, pair in enumerate(pairs)}
    return sorted((pair for pair in pairs if sizes[pair] > 0), key=lambda pair: -sizes[pair])[:top_k]


def _screen(data: SearchData, design: Design, remainder: Floats) -> list[Cross]:
    """The pairs that explain some of what the fields' own effects leave of the network's margins, the best first."""
    if not remainder.any():
        return []
    screen = Screen(design, data.groups, dict.fromkeys(design.names, 1.0))
    evidence = screen.evidence(data.pairs, remainder / remainder.std(), np.ones(len(data)))
    return sorted((pair for pair in evidence if evidence[pair][0] > 0), key=lambda pair: -evidence[pair][0])


def _without_own_effects(design: Design, values: Floats) -> Floats:
    """What least squares on the fields alone leaves of each column. That spares the lasso most of its sweeps."""
    remainder: Floats = values - values.mean(axis=0)
    blocks = [(codes, _one_hot(codes).T, np.bincount(codes)[:, None] + 1) for codes in design.columns]
    for codes, rows_by_code, counts in blocks * _BACKFITS:
        remainder -= (rows_by_code @ remainder / counts).take(codes, axis=0)
    return remainder


def _one_hot(codes: NDArray[np.integer]) -> sparse.csc_array:
    rows = np.arange(len(codes), dtype=np.int32)
    return sparse.csc_array((np.ones(len(codes)), (rows, codes.astype(np.int32))))
