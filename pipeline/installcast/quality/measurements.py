"""A check's measurement of a day, and whether it lies within its limits."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Self

from installcast.config.quality import Rules
from installcast.quality.results import Result, SampleRow

SAMPLE_ROWS = 5


@dataclass(frozen=True)
class Measurement:
    check: str
    observed: float
    message: str  # states the finding, and is true whether or not it passes
    column: str | None = None
    low: float = -math.inf
    high: float = math.inf
    expected: float | None = None
    samples: Callable[[], list[SampleRow]] = list  # called on failure only

    @property
    def passed(self) -> bool:
        return not (self.observed < self.low or self.observed > self.high)

    def with_samples(self, samples: Callable[[], list[SampleRow]], hints: str = "") -> Self:
        return replace(self, message=self.message + hints, samples=samples)


def judge(measurements: Iterable[Measurement], rules: Rules) -> list[Result]:
    return [
        Result(
            check=each.check,
            column=each.column,
            severity=severity,
            passed=each.passed,
            observed=each.observed,
            expected=each.expected,
            low=each.low if math.isfinite(each.low) else None,
            high=each.high if math.isfinite(each.high) else None,
            message=each.message,
            samples=[] if each.passed else each.samples(),
        )
        for each in measurements
        if (severity := rules[each.check].severity) != "off"
    ]
