"""One row's margin, divided among a model's terms and set against the average ad's."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from installcast.metrics import sigmoid
from installcast.model import Model, TableTerm
from installcast.model.parts import GROUPS, parts_of
from installcast.serving.feature_tables import Row
from installcast.serving.kernels import Integers
from installcast.serving.messages import Contribution, Explanation


def explain(model: Model, row: Row, of_fields: Iterator[Integers], of_tables: Iterator[Integers]) -> Explanation:
    """The iterators give the row's codes for each of the model's fields, and for each of its table terms."""
    field_codes = {field.name: next(of_fields) for field in model.fields}
    values = {field.name: row.get(field.column) for field in model.fields}
    terms, effects = [], dict.fromkeys(GROUPS, 0.0)
    for part in parts_of(model):
        term, first = part.term, part.fields[0]
        if isinstance(term, TableTerm):
            codes = next(of_tables)
            weight = float(_summed(term.weights, codes))
        else:
            codes = field_codes[first]
            ad = sum(_summed(vectors, field_codes[name]) for name, vectors in term.ad.items())
            weight = float(_summed(term.request[first], codes) @ ad)
        own, effect = tuple(map(values.get, part.fields)), weight - part.average
        terms.append(
            Contribution(part.fields, own, bool(codes.any()), term.step, weight, term.kind, part.group, effect)
        )
        effects[part.group] += effect
    intercept = float(sum(model.intercepts))
    margin = intercept + sum(term.weight for term in terms)
    probability, average = sigmoid(np.array([margin, margin - sum(effects.values())])).tolist()
    groups = {group: math.exp(effect) for group, effect in effects.items()}
    return Explanation(probability, intercept, sorted(terms, key=lambda term: -abs(term.weight)), average, groups)


def _summed(by_code: NDArray[Any], codes: Integers) -> Any:
    return by_code[codes].sum(axis=0, dtype=np.float64) / np.sqrt(len(codes))
