"""Lifts with intervals that hold at all readings at once, so that looking every day adds no false alarms."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from installcast.experiments.results import Lift

# The size of lift that the intervals are quickest to show. They are valid whatever the real one is.
_TYPICAL_LIFT = 0.1


@dataclass(frozen=True)
class Estimate:
    value: float
    variance: float


def ratio_estimate(numerators: NDArray[np.float64], denominators: NDArray[np.float64]) -> Estimate:
    """The ratio of two sums over independent groups, with its variance by the delta method."""
    groups, total = len(numerators), float(denominators.sum())
    if total <= 0:
        return Estimate(math.nan, math.nan)
    value = float(numerators.sum()) / total
    spread = float(np.square(numerators - value * denominators).sum())
    return Estimate(value, spread / total**2 * groups / (groups - 1) if groups > 1 else math.nan)


def boundary(variance: float, error_rate: float) -> float:
    """How many standard errors a lift of this variance strays, at any reading ever, with chance `error_rate`.

    This is Robbins's normal mixture: the likelihood ratio, averaged over lifts drawn from N(0, tau^2), is a
    martingale, so it ever exceeds 1 / error_rate with at most that chance. It is 3.04 or more where a test that is
    read once uses 1.96.
    """
    information = _TYPICAL_LIFT**2 / max(variance, 1e-18)
    return math.sqrt((1 + 1 / information) * (math.log1p(information) - 2 * math.log(error_rate)))


def sequential_lift(metric: str, control: Estimate, treatment: Estimate, error_rate: float, bounded: bool) -> Lift:
    """The lift, with Fieller's bounds unless there is too little data for them to be `bounded`."""
    before, after = control.value, treatment.value
    lift = after / before - 1 if before > 0 and math.isfinite(after) else None
    known = {side: value for side, value in (("control", before), ("treatment", after)) if math.isfinite(value)}
    unclear = Lift(metric=metric, lift=lift, low=None, high=None, direction="unclear").model_copy(update=known)
    variance, scale = control.variance + treatment.variance, (before + after) / 2
    if not (bounded and scale > 0 and math.isfinite(variance)):
        return unclear
    reach = boundary(variance / scale**2, error_rate) ** 2
    clear = (after - before) ** 2 > reach * variance and not math.isclose(after, before, rel_tol=1e-6)
    low = high = None
    # The ratios r with (after - r before)^2 <= reach (variance of after + r^2 variance of before).
    if (lead := before**2 - reach * control.variance) > 0:
        half_width = math.sqrt(reach * (after**2 * control.variance + lead * treatment.variance))
        low, high = max((after * before - half_width) / lead - 1, -1), (after * before + half_width) / lead - 1
    direction = ("up" if after > before else "down") if clear else "unclear"
    return unclear.model_copy(update={"low": low, "high": high, "direction": direction})
