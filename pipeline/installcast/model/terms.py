"""The kinds of term whose sum is a model's margin.

A kind is a class with `kind`, `fields`, `step`, `name`, `size`, `margins`, `arrays` and `from_arrays`, listed in
`Term` and `TERM_KINDS`. The model and its bundle ask nothing else of it.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from installcast.model.cross_encoding import CrossEncoder
from installcast.model.list_encoding import FieldCodes

Cross = tuple[str, ...]  # the names of two fields or more
Vectors = NDArray[np.floating]  # a row for each code


@dataclass(frozen=True)
class TableTerm:
    """A weight for each code of a field, or of a cross of fields. A list's weights have multipliers."""

    kind: ClassVar[str] = "table"

    fields: tuple[str, ...]
    step: int  # 1 or 2
    weights: NDArray[np.float64]
    cross: CrossEncoder | None = None
    variances: NDArray[np.float32] | None = None  # of the weights; kept of an ad's own fields, for exploration

    @property
    def name(self) -> str:
        return " x ".join(self.fields)

    @property
    def size(self) -> int:
        return len(self.weights)

    def codes(self, field_codes: Mapping[str, FieldCodes]) -> FieldCodes:
        columns = [field_codes[name] for name in self.fields]
        return self.cross.encode(*columns) if self.cross else columns[0]

    def margins(self, field_codes: Mapping[str, FieldCodes]) -> NDArray[np.float64]:
        codes = self.codes(field_codes)
        return np.asarray(codes @ self.weights if isinstance(codes, csr_array) else self.weights.take(codes))

    def arrays(self) -> dict[str, NDArray[Any]]:
        """What the bundle stores. `from_arrays` asks for each by its name."""
        singles = self.weights.astype(np.float32)
        weights = singles if np.array_equal(singles, self.weights) else self.weights
        own = {"weights": weights} | ({} if self.variances is None else {"variances": self.variances})
        return own | (self.cross.arrays() if self.cross else {})

    @classmethod
    def from_arrays(cls, fields: tuple[str, ...], step: int, array: Callable[[str], NDArray[Any]]) -> Self:
        variances = None
        with suppress(KeyError):
            variances = array("variances")
        weights = array("weights").astype(np.float64, copy=False)
        return cls(fields, step, weights, CrossEncoder.from_arrays(len(fields), array), variances)


@dataclass(frozen=True)
class FactorTerm:
    """The dot product of a vector summed over the request's fields with one summed over the ad's.

    Each side holds, by field name, an array of shape (codes, rank). Neither side is empty.
    """

    kind: ClassVar[str] = "factors"

    request: Mapping[str, Vectors]
    ad: Mapping[str, Vectors]
    step: int = 2

    @property
    def fields(self) -> tuple[str, ...]:
        return (*self.request, *self.ad)

    @property
    def name(self) -> str:
        return "factors"

    @property
    def rank(self) -> int:
        return int(next(iter(self.ad.values())).shape[1])

    @property
    def size(self) -> int:
        return sum(vectors.size for vectors in (*self.request.values(), *self.ad.values()))

    def margins(self, field_codes: Mapping[str, FieldCodes]) -> NDArray[np.float64]:
        request, ad = summed_vectors(self.request, field_codes), summed_vectors(self.ad, field_codes)
        return np.asarray(np.einsum("ij,ij->i", request, ad))

    def arrays(self) -> dict[str, NDArray[Any]]:
        vectors = {f"vectors_{place}": each for place, each in enumerate((*self.request.values(), *self.ad.values()))}
        return {"request_fields": np.array(len(self.request))} | vectors

    @classmethod
    def from_arrays(cls, fields: tuple[str, ...], step: int, array: Callable[[str], NDArray[Any]]) -> Self:
        vectors = [(name, array(f"vectors_{place}")) for place, name in enumerate(fields)]
        cut = int(array("request_fields"))
        return cls(dict(vectors[:cut]), dict(vectors[cut:]), step)


def summed_vectors(by_field: Mapping[str, Vectors], field_codes: Mapping[str, FieldCodes]) -> NDArray[np.float64]:
    """Rows x rank, over one field or more. A list's codes are a sparse matrix of multipliers."""
    total = np.zeros((1, 1))
    for name, vectors in by_field.items():
        codes = field_codes[name]
        total = total + (vectors.take(codes, axis=0) if codes.ndim == 1 else codes @ vectors)
    return total


Term = TableTerm | FactorTerm
TERM_KINDS: dict[str, type[Term]] = {TableTerm.kind: TableTerm, FactorTerm.kind: FactorTerm}
