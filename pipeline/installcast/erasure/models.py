"""Removing forgotten users from stored models. Everyone else keeps their scores, and they get a new user's."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from installcast.lake import Lake
from installcast.model import Codes, FactorTerm, Model, Term, Vocabulary, load_bundle
from installcast.model.bundle import overwrite_bundle

Finder = Callable[[Sequence[str]], list[int]]  # the positions of the ids that are forgotten


def erase_from_bundle(lake: Lake, folder: str, columns: Collection[str], find: Finder) -> bool:
    """Say whether it knew any of them. `columns` are those that hold users' ids."""
    bundle = load_bundle(lake, folder)
    models = {task: _without_users(model, columns, find) for task, model in bundle.models.items()}
    if knew := any(models[task] is not model for task, model in bundle.models.items()):
        overwrite_bundle(lake, folder, replace(bundle, models=models))
    return knew


def _without_users(model: Model, columns: Collection[str], find: Finder) -> Model:
    """The model itself if it knows none. Their codes stay, unnamed, so that no array changes its shape."""
    encoders, codes = {}, {}
    for field in (field for field in model.fields if field.column in columns):
        encoder = model.encoders[field.name]
        if isinstance(encoder, Vocabulary) and (found := find(encoder.values)):
            values = list(encoder.values)
            for position in found:
                values[position] = f"(forgotten {position})"
            encoders[field.name] = Vocabulary(tuple(values), encoder.codes)
            if not field.clusters:  # a cluster's code is others' too
                codes[field.name] = encoder.codes[found]
    tables_only, size = (inner and _without_users(inner, columns, find) for inner in (model.tables_only, model.size))
    if not encoders and tables_only is model.tables_only and size is model.size:
        return model
    terms = tuple(_blanked(term, codes) for term in model.terms)
    return replace(model, encoders={**model.encoders, **encoders}, terms=terms, tables_only=tables_only, size=size)


def _blanked(term: Term, codes: Mapping[str, Codes]) -> Term:
    if isinstance(term, FactorTerm):
        request, ad = (
            {name: _as_unknown(vectors, codes.get(name, [])) for name, vectors in side.items()}
            for side in (term.request, term.ad)
        )
        return replace(term, request=request, ad=ad)
    behind = term.cross.field_codes() if term.cross else (np.arange(1, term.size),)
    theirs = np.any([np.isin(own, codes.get(name, [])) for name, own in zip(term.fields, behind, strict=True)], axis=0)
    return replace(term, weights=_as_unknown(term.weights, np.flatnonzero(theirs) + 1))


def _as_unknown(numbers: NDArray[Any], codes: Codes | list[int]) -> NDArray[Any]:
    numbers = numbers.copy()
    numbers[codes] = numbers[0]
    return numbers
