"""How far counts stray by chance. Every limit is widened by this, so that a small log does not fail on noise."""

import math
from collections.abc import Sequence
from statistics import median_high, median_low

DEVIATIONS = 3.0


def count_ceiling(share: float, rows: int) -> float:
    """The most of `rows` that chance would pick where the true share is `share`."""
    share = min(max(share, 0), 1)
    return rows * share + DEVIATIONS * math.sqrt(rows * share * (1 - share))


def mean_range(count: int) -> tuple[float, float]:
    """The score interval of a Poisson mean: (sqrt(count + z^2 / 4) -+ z / 2)^2."""
    centre, half = math.sqrt(count + DEVIATIONS**2 / 4), DEVIATIONS / 2
    return (centre - half) ** 2, (centre + half) ** 2


def fewest(mean: float) -> float:
    return max(0.0, mean - DEVIATIONS * math.sqrt(mean))


def most(mean: float) -> float:
    return mean + DEVIATIONS * math.sqrt(mean)


def usual_range(counts: Sequence[int], factor: float) -> tuple[float, float]:
    """The counts within `factor` of the median. Of two middle days, either may be the sound one."""
    return fewest(mean_range(median_low(counts))[0] / factor), most(mean_range(median_high(counts))[1] * factor)
