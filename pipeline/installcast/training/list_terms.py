"""List fields in the paper's method, whose solver takes one code a row: they are fitted last, to what the rest left."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from installcast.datasets import Examples
from installcast.model import Cross, CrossEncoder, Model, TableTerm
from installcast.solver import Design, fit_joint


def with_list_terms(model: Model, crosses: Iterable[Cross], examples: Examples, min_count: int) -> Model:
    """Fit each list field, and those of `crosses` that have one list, with the model's margins as a frozen offset.

    Where the model has such a term already, from its prior, the fit corrects it.
    """
    lists = [field.name for field in model.fields if field.is_list]
    if not lists:
        return model
    members = [(name,) for name in lists] + [names for names in crosses if len({*names} & {*lists}) == 1]
    tables = {term.fields: term for term in model.terms if isinstance(term, TableTerm)}
    field_codes = model.encode(examples.rows)
    for names in (names for names in members if names not in tables):
        columns = [field_codes[name] for name in names]
        cross = CrossEncoder.learn(*columns, min_count=min_count) if len(names) > 1 else None
        tables[names] = TableTerm(names, 2, np.zeros((cross or model.encoders[names[0]]).size), cross)
    design = Design.of({tables[names].name: tables[names].codes(field_codes) for names in members}, {})
    targets = examples.targets()
    offsets = model.margins(examples.rows) + targets.offsets
    fitted = fit_joint(design, targets.labels, rank=0, offsets=offsets, row_weights=targets.weights)
    for term in [tables[names] for names in members]:
        tables[term.fields] = replace(term, weights=term.weights + fitted.scale * fitted.weights[term.name].means)
    intercepts = model.intercepts[0], model.intercepts[1] + fitted.scale * fitted.intercept + fitted.shift
    return replace(model, intercepts=intercepts, terms=tuple(tables.values()))


def without_list_terms(model: Model) -> Model:
    lists = {field.name for field in model.fields if field.is_list}
    return replace(model, terms=tuple(term for term in model.terms if lists.isdisjoint(term.fields)))
