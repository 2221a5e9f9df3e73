"""The peers' input: codes of the values that the fitted rows have, numbers, and lists as multi-hot columns."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.accuracy.datasets import DataSet

_BINS = 16


class Encoder:
    """Reads the rows of `Split.for_peers`. Code 0 stands for every value seen fewer than `min_count` times."""

    def __init__(self, data: DataSet, rows: pd.DataFrame, min_count: int = 1) -> None:
        features = data.settings["features"]
        self.numeric: list[str] = features.get("numeric", [])
        self.categorical = [name for name in data.fields if name not in self.numeric]
        self._edges = {
            name: np.unique(np.nanquantile(numbers, np.arange(1, _BINS) / _BINS))
            for name, numbers in self.numbers(rows).items()
        }
        self._counts, self._codes = {}, {}
        for name in data.fields:
            size = _BINS + 1 if name in self.numeric else len(rows[name].cat.categories)
            self._counts[name] = np.bincount(self._values(rows, name), minlength=size)
            known = self._counts[name] >= min_count
            self._codes[name] = np.cumsum(known) * known
        self._members = {
            name: pd.Series(rows[name].cat.categories).str.get_dummies(separator).to_numpy(np.float32)
            for name, separator in features.get("lists", {}).items()
        }

    @property
    def sizes(self) -> dict[str, int]:
        return {name: int(codes.max()) + 1 for name, codes in self._codes.items()}

    def codes(self, rows: pd.DataFrame) -> dict[str, NDArray[np.int64]]:
        """Of every field: a number's bin, and a list as one value."""
        return {name: codes[self._values(rows, name)] for name, codes in self._codes.items()}

    def counts(self, rows: pd.DataFrame) -> dict[str, NDArray[np.int64]]:
        """How often each value was seen. A new value counts as seen once, like the rarest of the fitted rows."""
        return {name: self._counts[name][self._values(rows, name)].clip(1) for name in self.categorical}

    def numbers(self, rows: pd.DataFrame) -> dict[str, NDArray[np.float64]]:
        return {name: rows[name].to_numpy(np.float64) for name in self.numeric}

    def multi_hot(self, rows: pd.DataFrame) -> dict[str, NDArray[np.float32]]:
        """For each list, an array of shape (rows, members)."""
        return {name: members[self._values(rows, name)] for name, members in self._members.items()}

    def _values(self, rows: pd.DataFrame, name: str) -> NDArray[np.integer]:
        if name not in self.numeric:
            return rows[name].array.codes
        numbers = rows[name].to_numpy(np.float64)
        return np.where(np.isnan(numbers), _BINS, np.searchsorted(self._edges[name], numbers))
