"""A model's weights under codes that were learnt anew, as the start of its refit."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from installcast.model import Bins, CrossEncoder, Encoder, Model
from installcast.solver import Fit


def warm_start(model: Model, encoders: Mapping[str, Encoder], step: int, crosses: Sequence[CrossEncoder | None]) -> Fit:
    """Each new code starts at the weight that the model gives to a value of that code."""
    weights = []
    for term, cross in zip((term for term in model.terms if term.step == step), crosses, strict=True):
        earlier = {name: _earlier_codes(model.encoders[name], encoders[name]) for name in term.fields}
        if cross:
            crossed = {name: earlier[name][codes] for name, codes in zip(term.fields, cross.field_codes(), strict=True)}
            weights.append(term.weights[np.append(0, term.codes(crossed))])
        else:
            weights.append(term.weights[term.codes(earlier)])
    return Fit(model.intercepts[step - 1], tuple(weights), sweeps=0, converged=False)


def _earlier_codes(earlier: Encoder, encoder: Encoder) -> NDArray[np.int64]:
    codes = np.zeros(encoder.size, np.int64)
    if isinstance(encoder, Bins):
        bounds = np.array([-np.inf, *encoder.edges, np.inf])
        codes[1:] = earlier.encode(pa.array(bounds[:-1] / 2 + bounds[1:] / 2 if encoder.edges else [0.0]))
    else:
        codes[encoder.codes] = earlier.encode(pa.array(encoder.values, pa.string()))
    return codes
