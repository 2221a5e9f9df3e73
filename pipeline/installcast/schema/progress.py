"""Saying how far a long stage has come."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

logger = logging.getLogger(__name__)

_SECONDS_APART = 10

Item = TypeVar("Item")


def with_progress(
    done: Iterable[Item], sizes: Sequence[float], doing: str = "", clock: Callable[[], float] = time.monotonic
) -> Iterator[Item]:
    """Pass on each result as it is `done`. The time left is estimated from the jobs' `sizes`, such as their rows."""
    began = told = clock()
    finished, total = 0.0, sum(sizes)
    for count, (item, size) in enumerate(zip(done, sizes, strict=True), 1):
        finished, now = finished + size, clock()
        if now - told >= _SECONDS_APART and 0 < finished < total:
            left, told = (now - began) * (total - finished) / finished, now
            duration = f"{max(left, 1):.0f} s" if left < 90 else f"{left / 60:.0f} min"
            logger.info("  %s%d of %d done, about %s left", doing and f"{doing}: ", count, len(sizes), duration)
        yield item
