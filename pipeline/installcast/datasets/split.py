"""The split of users into eight folds: six train, one tunes, and one is seen only by gates and reports."""

import numpy as np
from numpy.typing import NDArray

TRAIN, TUNE, GATE = 0, 1, 2
TUNE_FOLD = 6
PART_OF_FOLD = np.array([TRAIN] * 6 + [TUNE, GATE], dtype=np.uint8)


def assign_folds(keys: NDArray[np.int64], seed: int) -> NDArray[np.uint8]:
    """The top three bits of SplitMix64's output number `seed`, counted from 0, with the key as its state.

    Stored models are compared on the users whom they never saw, so this must never change.
    """
    mixed = keys.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(mixed >> np.uint64(61), np.uint8)
