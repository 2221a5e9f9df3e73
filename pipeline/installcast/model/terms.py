"""The kinds of term whose sum is a model's margin.

A kind is a class with `kind`, `fields`, `step`, `name`, `size`, `margins`, `arrays` and `from_arrays`, listed in
`Term` and `TERM_KINDS`. The model and its bundle ask nothing else of it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from installcast.model.cross_encoding import CrossEncoder
from installcast.model.encoding import Codes

Cross = tuple[str, ...]  # the names of two fields or more


@dataclass(frozen=True)
class TableTerm:
    """A weight for each code of a field, or of a cross of fields."""

    kind: ClassVar[str] = "table"

    fields: tuple[str, ...]
    step: int  # 1 or 2
    weights: NDArray[np.float64]
    cross: CrossEncoder | None = None

    @property
    def name(self) -> str:
        return " x ".join(self.fields)

    @property
    def size(self) -> int:
        return len(self.weights)

    def codes(self, field_codes: Mapping[str, Codes]) -> Codes:
        columns = [field_codes[name] for name in self.fields]
        return self.cross.encode(*columns) if self.cross else columns[0]

    def margins(self, field_codes: Mapping[str, Codes]) -> NDArray[np.float64]:
        return np.asarray(self.weights.take(self.codes(field_codes)))

    def arrays(self) -> dict[str, NDArray[Any]]:
        """What the bundle stores. `from_arrays` asks for each by its name."""
        return {"weights": self.weights} | (self.cross.arrays() if self.cross else {})

    @classmethod
    def from_arrays(cls, fields: tuple[str, ...], step: int, array: Callable[[str], NDArray[Any]]) -> Self:
        return cls(fields, step, array("weights"), CrossEncoder.from_arrays(len(fields), array))


Term = TableTerm  # the union of the kinds, so that mypy finds the code which a new kind has yet to reach
TERM_KINDS: dict[str, type[Term]] = {kind.kind: kind for kind in (TableTerm,)}
