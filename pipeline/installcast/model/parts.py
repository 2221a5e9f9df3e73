"""A margin as a sum of named parts, each of which belongs to the ad, the audience, the placement or their match."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from installcast.model.list_encoding import FieldCodes
from installcast.model.scorer import Model
from installcast.model.terms import FactorTerm, TableTerm, summed_vectors

AVERAGED_ROWS = 20_000
GROUPS = ("ad", "audience", "placement", "match", "other")


@dataclass(frozen=True)
class Part:
    """A table, or one request field's share of the factors: its vector times the ad's."""

    term: TableTerm | FactorTerm
    name: str
    fields: tuple[str, ...]
    group: str
    average: float


def parts_of(model: Model) -> Iterator[Part]:
    sides, averages = {field.name: field.side for field in model.fields}, model.averages or {}
    for term in model.terms:
        if isinstance(term, TableTerm):
            named = {term.name: term.fields}
        else:
            named = {f"factors of {name}": (name, *term.ad) for name in term.request}
        for name, fields in named.items():
            yield Part(term, name, fields, _group({sides[field] for field in fields}), averages.get(name, 0.0))


def part_margins(model: Model, codes: Mapping[str, FieldCodes]) -> Iterator[tuple[Part, NDArray[np.float64]]]:
    ad_vectors = {id(term): summed_vectors(term.ad, codes) for term in model.terms if isinstance(term, FactorTerm)}
    for part in parts_of(model):
        term, first = part.term, part.fields[0]
        if isinstance(term, TableTerm):
            yield part, term.margins(codes)
        else:
            yield part, np.einsum("ij,ij->i", summed_vectors({first: term.request[first]}, codes), ad_vectors[id(term)])


def with_averages(model: Model, rows: pa.Table, weights: NDArray[np.float64]) -> Model:
    margins = part_margins(model, model.encode(rows))
    return replace(model, averages={part.name: float(np.average(own, weights=weights)) for part, own in margins})


def average_margin(model: Model) -> float:
    """Of the average ad, whose every part is at its mean."""
    return float(sum(model.intercepts) + sum(part.average for part in parts_of(model)))


def _group(sides: set[str]) -> str:
    if sides == {"demand"}:
        return "ad"
    if sides & {"demand", "pair"}:
        return "match"
    if "user" in sides:
        return "audience"
    return "placement" if sides & {"supply", "context"} else "other"
