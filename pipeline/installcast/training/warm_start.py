"""A model's weights under codes that were learnt anew, as the start of another fit."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from installcast.model import Bins, CrossEncoder, Encoder, ListEncoder, Model, TableTerm
from installcast.solver import Fit


def warm_start(model: Model, encoders: Mapping[str, Encoder], step: int, crosses: Sequence[CrossEncoder | None]) -> Fit:
    terms = [term for term in model.tables if term.step == step]
    codes = earlier_codes(model, encoders)
    weights = (earlier_weights(term, codes, cross) for term, cross in zip(terms, crosses, strict=True))
    return Fit(model.intercepts[step - 1], tuple(weights), sweeps=0, converged=False)


def earlier_codes(model: Model, encoders: Mapping[str, Encoder]) -> dict[str, NDArray[np.int64]]:
    """By field, the code that the model gives to a value of each new code."""
    return {name: _earlier_codes(model.encoders[name], encoders[name]) for name in encoders if name in model.encoders}


def earlier_weights(
    term: TableTerm, earlier: Mapping[str, NDArray[np.int64]], cross: CrossEncoder | None
) -> NDArray[np.float64]:
    """The term's weight for each new code of its field, or of `cross`."""
    return term.weights.take(earlier_term_codes(term, earlier, cross))


def earlier_term_codes(
    term: TableTerm, earlier: Mapping[str, NDArray[np.int64]], cross: CrossEncoder | None
) -> NDArray[np.int64]:
    if cross is None:
        return earlier[term.fields[0]]
    crossed = {name: earlier[name][codes] for name, codes in zip(term.fields, cross.field_codes(), strict=True)}
    return np.append(0, np.asarray(term.codes(crossed)))


def _earlier_codes(earlier: Encoder, encoder: Encoder) -> NDArray[np.int64]:
    earlier, encoder = (each.vocabulary if isinstance(each, ListEncoder) else each for each in (earlier, encoder))
    codes = np.zeros(encoder.size, np.int64)
    if isinstance(encoder, Bins):
        bounds = np.array([-np.inf, *encoder.edges, np.inf])
        codes[1:] = earlier.encode(pa.array(bounds[:-1] / 2 + bounds[1:] / 2 if encoder.edges else [0.0]))
    else:
        codes[encoder.codes] = earlier.encode(pa.array(encoder.values, pa.string()))
    return codes
