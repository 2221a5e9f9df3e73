"""One row's margin, divided among a model's terms."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from installcast.metrics import sigmoid
from installcast.model import Model, TableTerm
from installcast.serving.feature_tables import Row
from installcast.serving.kernels import Integers
from installcast.serving.messages import Contribution, Explanation


def explain(model: Model, row: Row, of_fields: Iterator[Integers], of_tables: Iterator[Integers]) -> Explanation:
    """The iterators give the row's codes for each of the model's fields, and for each of its table terms."""
    field_codes = {field.name: next(of_fields) for field in model.fields}
    values = {field.name: row.get(field.column) for field in model.fields}
    parts = []
    for term in model.terms:
        if isinstance(term, TableTerm):
            codes = next(of_tables)
            weights = [(term.fields, codes, _summed(term.weights, codes))]
        else:
            ad = sum(_summed(vectors, field_codes[name]) for name, vectors in term.ad.items())
            weights = [
                ((name, *term.ad), field_codes[name], _summed(vectors, field_codes[name]) @ ad)
                for name, vectors in term.request.items()
            ]
        parts += [
            Contribution(fields, tuple(map(values.get, fields)), bool(codes.any()), term.step, float(weight), term.kind)
            for fields, codes, weight in weights
        ]
    intercept = float(sum(model.intercepts))
    probability = float(sigmoid(np.array([intercept + sum(part.weight for part in parts)]))[0])
    return Explanation(probability, intercept, sorted(parts, key=lambda part: -abs(part.weight)))


def _summed(by_code: NDArray[Any], codes: Integers) -> Any:
    return by_code[codes].sum(axis=0, dtype=np.float64) / np.sqrt(len(codes))
