"""A fit reads its rows only through sums. So shards can each keep their rows, and add up those sums."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

# Takes a shard's sums, which it may overwrite, and gives every shard the very same total.
SumOverShards = Callable[[NDArray[np.float64]], NDArray[np.float64]]


def one_shard(sums: NDArray[np.float64]) -> NDArray[np.float64]:
    return sums


def totals(over_shards: SumOverShards, *values: NDArray[np.floating]) -> list[float]:
    """The sum of each array, which has an entry for each row, over all shards' rows."""
    found: list[float] = over_shards(np.array([each.sum(dtype=np.float64) for each in values])).tolist()
    return found
