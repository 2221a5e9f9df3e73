"""A joint fit's own numbers, kept with its model so that a later fit can start from them.

The model's tables have history, calibration and recency folded in, so the fit's numbers cannot be read from those.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from installcast.model import FactorTerm, Model
from installcast.model.candidate import JointPenalties
from installcast.solver import Estimate, Posterior
from installcast.training.joint_design import Column, JointDesign
from installcast.training.joint_rows import Fitted
from installcast.training.warm_start import earlier_codes, earlier_term_codes

Arrays = dict[str, NDArray[Any]]


def start_arrays(model: Model, fitted: Fitted) -> Arrays:
    """Named by a table's place in `model` or a field's in its factors. Half precision is plenty for a start."""
    posterior, places = fitted.posterior, {table.fields: place for place, table in enumerate(model.tables)}
    estimates = {f"{each.part}_{places[each.fields]}": posterior.weights[each.name] for each in fitted.columns}
    vectors = (*posterior.request.values(), *posterior.ad.values())
    estimates |= {f"vectors_{place}": estimate for place, estimate in enumerate(vectors)}
    arrays: Arrays = {"intercept": np.array(posterior.intercept)}
    for name, estimate in estimates.items():
        arrays[name] = np.array([estimate.means, estimate.variances], np.float16)
        arrays[f"{name}_penalty"] = np.asarray(estimate.penalty)
    return arrays


def first_posterior(coded: JointDesign, penalties: JointPenalties, start: Model | None) -> Posterior:
    """The terms of `penalties`, with the numbers that `start` has for them, in the new codes. Others begin at 0."""
    weights = {}
    for column, penalty in penalties_by_column(penalties).items():
        zeros = np.zeros(coded.column_size(column))
        weights[column.name] = Estimate(zeros, zeros, np.array(penalty))
    if start is None or not start.start:
        return Posterior(0.0, weights, {}, {})

    arrays, codes = start.start, earlier_codes(start, coded.encoders)

    def estimate(name: str) -> Estimate:
        means, variances = arrays[name].astype(np.float64)
        return Estimate(means, variances, arrays[f"{name}_penalty"].astype(np.float64))

    for place, table in enumerate(start.tables):
        for column in (Column(table.fields, part) for part in ("weights", "history", "count")):
            if column.name in weights and (name := f"{column.part}_{place}") in arrays:
                weights[column.name] = estimate(name)
                if column.part == "weights":
                    own = earlier_term_codes(table, codes, coded.crosses.get(table.fields))
                    weights[column.name] = weights[column.name].take(own)
    request, ad = {}, {}
    for term in start.terms:
        if isinstance(term, FactorTerm) and penalties.vectors.keys() == {*term.fields}:
            vectors = {name: estimate(f"vectors_{place}").take(codes[name]) for place, name in enumerate(term.fields)}
            request, ad = ({name: vectors[name] for name in side} for side in (term.request, term.ad))
    return Posterior(float(arrays["intercept"]), weights, request, ad)


def penalties_by_column(penalties: JointPenalties) -> dict[Column, float]:
    return {Column(table.fields, part): value for table in penalties.tables for part, value in table.l2.items()}
