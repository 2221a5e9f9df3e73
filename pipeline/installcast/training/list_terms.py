"""List fields in the paper's method, whose solver takes one code a row.

They are fitted before the two steps, so that a rare ad is shrunk towards its genres, and corrected after them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from installcast.datasets import Examples, ModelInputs
from installcast.model import Cross, CrossEncoder, Encoder, Model, TableTerm
from installcast.solver import Design, fit_joint


def lists_alone(inputs: ModelInputs, encoders: Mapping[str, Encoder], examples: Examples) -> Model:
    """A model of the list fields and nothing else."""
    return with_list_terms(Model(inputs.fields, inputs.lookups, encoders, (0.0, 0.0), ()), (), examples, 1)


def with_list_terms(model: Model, crosses: Iterable[Cross], examples: Examples, min_count: int) -> Model:
    """Fit each list field, and those of `crosses` that have one list, with the model's margins as a frozen offset.

    Where the model has such a term already, the fit corrects it.
    """
    lists = [field.name for field in model.fields if field.is_list]
    members = [(name,) for name in lists] + [names for names in crosses if len({*names} & {*lists}) == 1]
    tables = {term.fields: term for term in model.tables}
    field_codes = model.encode(examples.rows)
    for names in (names for names in members if names not in tables):
        columns = [field_codes[name] for name in names]
        cross = CrossEncoder.learn(*columns, min_count=min_count) if len(names) > 1 else None
        tables[names] = TableTerm(names, 2 if cross else 1, np.zeros((cross or model.encoders[names[0]]).size), cross)
    design = Design.of({tables[names].name: tables[names].codes(field_codes) for names in members}, {})
    targets = examples.targets()
    offsets = model.margins(examples.rows) + targets.offsets
    fitted = fit_joint(design, targets.labels, rank=0, offsets=offsets, row_weights=targets.weights)
    for term in [tables[names] for names in members]:
        tables[term.fields] = replace(term, weights=term.weights + fitted.scale * fitted.weights[term.name].means)
    intercepts = model.intercepts[0] + fitted.scale * fitted.intercept + fitted.shift, model.intercepts[1]
    return replace(model, intercepts=intercepts, terms=tuple(tables.values()))


def without_list_terms(model: Model) -> Model:
    lists = {field.name for field in model.fields if field.is_list}
    return replace(model, terms=tuple(term for term in model.terms if lists.isdisjoint(term.fields)))
