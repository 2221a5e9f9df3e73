"""A value's history and its count, as binned columns that leave out the row itself.

After a fit, each is a function of the value alone, so its weight is added to the value's and serving looks nothing up.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from installcast.datasets import Examples
from installcast.datasets.artifact import OUTCOME_TIME
from installcast.model import Codes
from installcast.schema.mapped import mapped

COUNT_BINS = 16  # 0, 1, 2 to 3, 4 to 7 and so on
HISTORY_BINS = COUNT_BINS**2  # of the positives and of the negatives
_TOO_EARLY = COUNT_BINS - 1  # the count of rows that have no earlier day
_UNDATED_BLOCKS = 60

Bins = NDArray[np.uint8]
Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Binned:
    of_rows: Bins  # what each training row could know
    of_codes: Bins  # what a row that is served after them can know


@dataclass(frozen=True)
class _Block:
    asking: Rows  # the rows that know the blocks before this one
    arrived: Rows
    positive: Rows  # those whose positive outcome became known in this block


class History:
    """In a dated log a block is a day, and a row knows what had arrived `lag_days` before the day it was served.

    Where the rows have no times, or all the same one, the examples' order, which is random, deals the rows into blocks.
    """

    def __init__(self, examples: Examples, lag_days: int | None) -> None:
        served = examples.rows["serve_time"].to_numpy() if lag_days else np.zeros(0)
        self.dated = bool((served != served[:1]).any())
        if lag_days is None or not self.dated:
            asking = arrived = known = np.arange(len(examples)) % _UNDATED_BLOCKS
        else:
            asking = _days(served) - (lag_days - 1)
            arrived = np.maximum(_days(examples.days), asking + (lag_days - 1))
            known = np.maximum(_days(examples.rows[OUTCOME_TIME].to_numpy()), arrived)
        positive, blocks = np.flatnonzero(examples.labels > 0), np.unique(arrived)
        # An outcome counts from the first block that is no earlier, or never if it came after the last.
        by_block = (_by_block(blocks, each) for each in (asking, arrived, known[positive]))
        self._blocks = [_Block(first, second, positive[third]) for first, second, third in zip(*by_block, strict=True)]
        self.has_earlier_rows = any(len(block.asking) for block in self._blocks[1:])

    def outcomes(self, codes: Codes, size: int) -> Binned:
        """The earlier positives and negatives of each row's value. A row is a negative until its outcome is known."""
        rows, positives = np.zeros((2, size), np.int32)
        of_rows = np.zeros(len(codes), np.uint8)
        for block in self._blocks:
            asked = codes[block.asking]
            of_rows[block.asking] = _history_bins(rows[asked], positives[asked])
            _count(rows, codes[block.arrived])
            _count(positives, codes[block.positive])
        return Binned(mapped(of_rows), _history_bins(rows, positives))

    def counts(self, codes: Codes, size: int) -> Binned:
        """The other rows of each row's value: of earlier days where there are any, since later days would leak."""
        rows = np.zeros(size, np.int32)
        if not (self.dated and self.has_earlier_rows):
            _count(rows, codes)
            return Binned(mapped(_bins(np.maximum(rows - 1, 0))[codes]), _bins(rows))
        of_rows, arrived = np.full(len(codes), _TOO_EARLY, np.uint8), 0
        for block in self._blocks:
            if arrived:  # scaled to the whole log, so that a bin means the same on every day
                of_rows[block.asking] = _bins(rows[codes[block.asking]] * (len(codes) / arrived))
            _count(rows, codes[block.arrived])
            arrived += len(block.arrived)
        return Binned(mapped(of_rows), _bins(rows))


def _count(totals: NDArray[np.int32], codes: Codes) -> None:
    """Code 0 stands for many values, so it has no history."""
    np.add.at(totals, codes, np.int32(1))
    totals[0] = 0


def _days(times: NDArray[Any]) -> NDArray[np.int64]:
    return mapped(times.astype("datetime64[D]").view(np.int64))


def _by_block(blocks: NDArray[np.int64], days: NDArray[np.int64]) -> list[Rows]:
    numbers = np.searchsorted(blocks, days)
    order = np.argsort(numbers, kind="stable")
    return np.split(mapped(order), np.searchsorted(numbers[order], np.arange(1, len(blocks) + 1)))[:-1]


def _bins(counts: NDArray[Any]) -> Bins:
    return np.asarray(np.minimum(np.frexp(counts.astype(np.float32))[1], _TOO_EARLY - 1), np.uint8)


def _history_bins(rows: NDArray[np.int32], positives: NDArray[np.int32]) -> Bins:
    return np.asarray(_bins(positives) * COUNT_BINS + _bins(rows - positives), np.uint8)
