"""From rows to the joint fit's columns, and from the fit's numbers to a model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from installcast.config.modelling import Training
from installcast.datasets import Examples, ModelInputs, encode_design, learn_encoders
from installcast.model import (
    Cross,
    CrossEncoder,
    Encoder,
    FactorTerm,
    FieldCodes,
    Model,
    TableTerm,
    Term,
    Vocabulary,
)
from installcast.schema.mapped import mapped
from installcast.solver import Design, Posterior
from installcast.training.value_history import COUNT_BINS, HISTORY_BINS, Binned, History

# Beyond these the rarest values are pruned, so that memory and the model's size are bounded on any log.
MAX_FIELD_VALUES = 500_000
MAX_CROSS_VALUES = 4_000_000  # shared among the crosses

Part = Literal["weights", "history", "count"]
_BINS: dict[Part, int] = {"history": HISTORY_BINS, "count": COUNT_BINS}


@dataclass(frozen=True)
class Column:
    """One field of the solver: a term's weights, or those of its values' history or count."""

    fields: Cross
    part: Part = "weights"

    @property
    def name(self) -> str:
        term = " x ".join(self.fields)
        return term if self.part == "weights" else f"{self.part} of {term}"


class JointDesign:
    """Codes for `terms`, learnt from `examples` or taken from a `prior`, and those rows in these codes."""

    def __init__(
        self, examples: Examples, inputs: ModelInputs, terms: Sequence[Cross], training: Training, prior: Model | None
    ) -> None:
        self._examples, self._inputs, self._prior = examples, inputs, prior
        used = {name for names in terms for name in names}
        unlisted = [inputs.user] if inputs.user and inputs.user not in inputs.fields else []
        self.fields = (*inputs.fields, *(field for field in unlisted if field.name in used))
        self.encoders = prior.encoders if prior else self._learn_encoders(training)
        self._primary = encode_design(self.fields, self.encoders, examples.rows)
        self.crosses: dict[Cross, CrossEncoder] = {}
        self._codes: dict[Cross, FieldCodes] = {}
        self._binned: dict[Column, Binned] = {}
        self._history: History | None = None

        known = {term.fields: term.cross for term in prior.tables} if prior else {}
        most = MAX_CROSS_VALUES // max(sum(len(names) > 1 for names in terms), 1)
        for names in terms:
            columns = list(map(self._primary.codes, names))
            if len(names) > 1:
                self.crosses[names] = known.get(names) or _learn_cross(columns, training.min_count, most)
            self._codes[names] = mapped(self.crosses[names].encode(*columns)) if len(names) > 1 else columns[0]

    @property
    def history(self) -> History:
        self._history = self._history or History(self._examples, self._inputs.lag_days)
        return self._history

    def size(self, names: Cross) -> int:
        return self.crosses[names].size if len(names) > 1 else self.encoders[names[0]].size

    def column_size(self, column: Column) -> int:
        return _BINS.get(column.part) or self.size(column.fields)

    def is_list(self, names: Cross) -> bool:
        return isinstance(self._codes[names], csr_array)

    def design(self, columns: Iterable[Column]) -> Design:
        """Of the rows that the codes were learnt from."""
        return self._design(
            {each: self._codes[each.fields] if each.part == "weights" else self._bin(each).of_rows for each in columns}
        )

    def served_design(self, columns: Sequence[Column], rows: pa.Table) -> Design:
        """Of other rows, as the model will score them."""
        primary, codes = encode_design(self.fields, self.encoders, rows), {}
        for names in dict.fromkeys(column.fields for column in columns):
            own = list(map(primary.codes, names))
            codes[names] = self.crosses[names].encode(*own) if len(names) > 1 else own[0]
        return self._design(
            {
                each: codes[each.fields] if each.part == "weights" else self._bin(each).of_codes[codes[each.fields]]
                for each in columns
            }
        )

    def model(self, columns: Sequence[Column], fitted: Posterior) -> Model:
        """With history, counts and calibration folded into the tables, and the prior added."""
        tables: dict[Cross, TableTerm] = {}
        of_ad = [(field.name,) for field in self.fields if field.side == "demand" and not field.is_list]
        for column in columns:
            names, weights = column.fields, fitted.scale * fitted.weights[column.name].means
            weights = weights if column.part == "weights" else weights[self._bin(column).of_codes]
            variances = None
            if column.part == "weights" and names in of_ad:
                variances = (fitted.scale**2 * fitted.weights[column.name].variances).astype(np.float32)
            _add(tables, TableTerm(names, min(len(names), 2), weights, self.crosses.get(names), variances))
        others: list[Term] = []
        if fitted.rank:
            request = {name: each.means.astype(np.float32) for name, each in fitted.request.items()}
            ad = {name: (fitted.scale * each.means).astype(np.float32) for name, each in fitted.ad.items()}
            others.append(FactorTerm(request, ad))
        intercept, fields = fitted.scale * fitted.intercept + fitted.shift, self.fields
        if self._prior:
            intercept, fields = intercept + sum(self._prior.intercepts), self._prior.fields
            for term in self._prior.terms:
                if isinstance(term, TableTerm):
                    _add(tables, term)
                else:
                    others.append(term)
        # The fit's margins have single precision, and weights that have no more are stored in half the space.
        rounded = (replace(each, weights=each.weights.astype(np.float32).astype(float)) for each in tables.values())
        terms = (*rounded, *others)
        used = {name for term in terms for name in term.fields}
        fields = tuple(field for field in fields if field.name in used)
        encoders = {field.name: self.encoders[field.name] for field in fields}
        return Model(fields, self._inputs.lookups, encoders, (intercept, 0.0), terms)

    def _learn_encoders(self, training: Training) -> dict[str, Encoder]:
        rows, listed = self._examples.rows, self._inputs.fields
        encoders = learn_encoders(listed, rows, training)
        for field in self.fields[len(listed) :]:  # a row with no user is scored as a new user's
            encoders[field.name] = Vocabulary.learn(rows[field.column].drop_null(), training.min_count)
        return {name: _commonest(each) if isinstance(each, Vocabulary) else each for name, each in encoders.items()}

    def _bin(self, column: Column) -> Binned:
        if column not in self._binned:
            binned = self.history.outcomes if column.part == "history" else self.history.counts
            self._binned[column] = binned(self._codes[column.fields], self.size(column.fields))
        return self._binned[column]

    def _design(self, codes: Mapping[Column, FieldCodes]) -> Design:
        sizes = {column.name: self.column_size(column) for column in codes}
        return Design.of({column.name: own for column, own in codes.items()}, sizes)


def _add(tables: dict[Cross, TableTerm], term: TableTerm) -> None:
    if earlier := tables.get(term.fields):
        known = [each.variances for each in (earlier, term) if each.variances is not None]
        term = replace(earlier, weights=earlier.weights + term.weights, variances=np.sum(known, 0) if known else None)
    tables[term.fields] = term


def _commonest(vocabulary: Vocabulary) -> Vocabulary:
    if vocabulary.size <= MAX_FIELD_VALUES:
        return vocabulary
    kept = np.count_nonzero(vocabulary.codes < MAX_FIELD_VALUES)
    return Vocabulary(vocabulary.values[:kept], vocabulary.codes[:kept])


def _learn_cross(columns: Sequence[FieldCodes], min_count: int, most: int) -> CrossEncoder:
    cross = CrossEncoder.learn(*columns, min_count=min_count)
    if cross.size <= most:
        return cross
    codes = cross.encode(*columns)
    counts = np.bincount(codes.indices if isinstance(codes, csr_array) else codes, minlength=cross.size)[1:]
    return replace(cross, keys=cross.keys[counts > np.partition(counts, -most)[-most]])
