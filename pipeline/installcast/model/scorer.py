"""A fitted model, from raw columns to probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from installcast.metrics import sigmoid
from installcast.model.fields import Field, Lookup
from installcast.model.list_encoding import Encoder, FieldCodes
from installcast.model.terms import TableTerm, Term
from installcast.schema.mapped import mapped, release_pages

_ROWS_SCORED_AT_ONCE = 500_000  # factors take two vectors for each


@dataclass(frozen=True)
class TrainingMargins:
    """The margin that each row of a fit would have had if left out of it, by the rows' keys in rising order."""

    keys: NDArray[np.int64]
    margins: NDArray[np.float32]

    @classmethod
    def of(cls, keys: NDArray[np.int64], margins: NDArray[np.float64]) -> Self:
        order = np.argsort(keys, kind="stable")
        return cls(mapped(keys[order]), mapped(margins[order].astype(np.float32)))

    def replacing(self, margins: NDArray[np.float64], keys: NDArray[np.int64]) -> NDArray[np.float64]:
        """The `margins` of the rows with these `keys`, with those of the fit's rows replaced."""
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.margins[places], margins)


@dataclass(frozen=True)
class Model:
    """margin = the steps' intercepts + the terms' margins; probability = sigmoid(margin)."""

    fields: tuple[Field, ...]
    lookups: tuple[Lookup, ...]
    encoders: Mapping[str, Encoder]  # by field name
    intercepts: tuple[float, float]
    terms: tuple[Term, ...]
    # The share of negatives trained on. The fit allowed for the rest, so scores need no further correction.
    negative_rate: float = 1.0
    # Of a model with terms that export's first format cannot hold: one that was fitted without them.
    tables_only: "Model | None" = None
    # What the verticals' corrections of a jointly fitted model start from. No release holds them.
    training_margins: TrainingMargins | None = None
    # A joint fit's own numbers, from which a later fit starts. Scores do not depend on them.
    start: Mapping[str, NDArray[Any]] | None = None
    # The value task's probability is that of paying. A payer's expected revenue is `size.scale` times `size`'s.
    size: "Model | None" = None
    scale: float = 1.0
    # The mean over the training rows of each part of the margin, for explanations. Early releases have none.
    averages: Mapping[str, float] | None = None

    @property
    def tables(self) -> list[TableTerm]:
        return [term for term in self.terms if isinstance(term, TableTerm)]

    def without_training_margins(self) -> Self:
        tables_only = self.tables_only and self.tables_only.without_training_margins()
        return replace(self, training_margins=None, tables_only=tables_only)

    def for_release(self) -> Self:
        """Without what only training reads."""
        tables_only = self.tables_only and self.tables_only.for_release()
        return replace(self, training_margins=None, start=None, tables_only=tables_only)

    def plus(self, corrections: "Model") -> Self:
        """With the terms of a model whose fields have other names, and read columns that this one reads."""
        return replace(
            self,
            fields=self.fields + corrections.fields,
            encoders={**self.encoders, **corrections.encoders},
            terms=self.terms + corrections.terms,
            tables_only=self.tables_only and self.tables_only.plus(corrections),
        )

    def as_served(self) -> Self:
        """With each field for training alone held at its value, which makes its weight part of the intercept."""
        held = {field.name: field.served_at for field in self.fields if field.served_at is not None}
        if not held:
            return self
        codes = {name: self.encoders[name].encode(pa.array([value])) for name, value in held.items()}
        intercepts = list(self.intercepts)
        for term in self.terms:
            if term.fields[0] in held:
                intercepts[term.step - 1] += float(term.margins(codes)[0])
        return replace(
            self,
            fields=tuple(field for field in self.fields if field.name not in held),
            encoders={name: encoder for name, encoder in self.encoders.items() if name not in held},
            intercepts=(intercepts[0], intercepts[1]),
            terms=tuple(term for term in self.terms if term.fields[0] not in held),
            tables_only=self.tables_only and self.tables_only.as_served(),
            size=self.size and self.size.as_served(),
        )

    def encode(self, rows: pa.Table) -> dict[str, FieldCodes]:
        """`rows` has every field's column, by stored name."""
        return {field.name: self.encoders[field.name].encode(rows[field.column]) for field in self.fields}

    def margins(self, rows: pa.Table, steps: int = 2) -> NDArray[np.float64]:
        margins = np.full(rows.num_rows, sum(self.intercepts[:steps]), dtype=np.float64)
        for first in range(0, rows.num_rows, _ROWS_SCORED_AT_ONCE):
            field_codes = self.encode(rows.slice(first, _ROWS_SCORED_AT_ONCE))
            for term in self.terms:
                if term.step <= steps:
                    margins[first : first + _ROWS_SCORED_AT_ONCE] += term.margins(field_codes)
            release_pages()
        return margins

    def values(self, rows: pa.Table) -> NDArray[np.float64]:
        """Of the value task: the expected revenue of an install."""
        assert self.size is not None
        return self.predict(rows) * self.size.scale * self.size.predict(rows)

    def predict(self, rows: pa.Table, steps: int = 2) -> NDArray[np.float64]:
        return sigmoid(self.margins(rows, steps))
