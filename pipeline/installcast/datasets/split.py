"""The split of examples into eight folds: six train, one tunes, and one is seen only by gates and reports."""

from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from installcast.schema.split import Split

TRAIN, TUNE, GATE = 0, 1, 2
TUNE_FOLD = 6
PART_OF_FOLD = np.array([TRAIN] * 6 + [TUNE, GATE], dtype=np.uint8)

# Coarse times, such as dates, may not allow the wanted share of the rows to be held out.
_WANTED_SHARE, _LEAST_SHARE, _MOST_SHARE = 0.25, 0.1, 0.6


def split_rows(
    split: Split,
    row_keys: NDArray[np.int64],
    users: NDArray[np.int64],
    times: NDArray[np.datetime64],
    weights: NDArray[np.float64],
) -> tuple[Split, NDArray[np.uint8]]:
    """The split as it came out, and each row's fold. `users` has the row's own key where it has no user.

    Stored models are compared on the rows that they never saw, so a row's fold under a given split must never change.
    """
    starts = [*filter(None, (_held_out_from(times, weights), split.held_out_from))] if split.by == "time" else []
    if not starts:
        by_user = split.by == "user"
        folds = assign_folds(users if by_user else row_keys, split.seed)
        return Split(by="user" if by_user else "row", seed=split.seed), folds
    start = max(starts)
    # A request, or in training a user's hour, stays whole: its rows would give one another away.
    request, hour = (
        _mix(users, split.seed) ^ times.astype(f"datetime64[{unit}]").view(np.uint64) for unit in ("us", "h")
    )
    folds = np.where(times < np.datetime64(start), _mix(hour, 0) % TUNE_FOLD, TUNE_FOLD + (_mix(request, 0) >> 63))
    return Split(by="time", seed=split.seed, held_out_from=start), folds.astype(np.uint8)


def assign_folds(keys: NDArray[np.int64], seed: int) -> NDArray[np.uint8]:
    """The top three bits of each key's hash."""
    return np.asarray(_mix(keys, seed) >> 61, np.uint8)


def _mix(keys: NDArray[np.integer], seed: int) -> NDArray[np.uint64]:
    """SplitMix64's output number `seed`, counted from 0, with the key as its state and without the last shift."""
    mixed = keys.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray((mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB))


def _held_out_from(times: NDArray[np.datetime64], weights: NDArray[np.float64]) -> datetime | None:
    """By weight, so that a stray late row, a partial day or labels that are still to come count for little."""
    distinct, position = np.unique(times.view(np.int64), return_inverse=True)  # integers sort far quicker
    if len(distinct) < 2 or not weights.any():
        return None
    shares = np.cumsum(np.bincount(position, weights)[::-1])[::-1] / weights.sum()
    usable = np.flatnonzero((shares >= _LEAST_SHARE) & (shares <= _MOST_SHARE))
    if not len(usable):
        return None
    nearest = usable[np.argmin(abs(shares[usable] - _WANTED_SHARE))]
    start: datetime = distinct.view(times.dtype)[nearest].astype("datetime64[us]").item()
    return start
