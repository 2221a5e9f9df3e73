"""Judging measurements with Great Expectations.

DuckDB reduces a day to a small frame with a row for each measurement, and a suite holds that frame to its limits. So
the suite costs the same for fifty rows as for fifty million.
"""

import math
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Self

from installcast.config.quality import Rules
from installcast.quality.results import Result, SampleRow

if TYPE_CHECKING:
    import pandas as pd

SAMPLE_ROWS = 5

_ONE_THREAD = threading.RLock()  # the library keeps its active batch, and much else, in shared state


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

    def with_samples(self, samples: Callable[[], list[SampleRow]], hints: str = "") -> Self:
        return replace(self, message=self.message + hints, samples=samples)


def judge(measurements: Iterable[Measurement], rules: Rules) -> list[Result]:
    active = [(each, severity) for each in measurements if (severity := rules[each.check].severity) != "off"]
    failed = _out_of_range([each for each, _ in active]) if active else set()
    return [
        Result(
            check=each.check,
            column=each.column,
            severity=severity,
            passed=position not in failed,
            observed=each.observed,
            expected=each.expected,
            low=each.low if math.isfinite(each.low) else None,
            high=each.high if math.isfinite(each.high) else None,
            message=each.message,
            samples=each.samples() if position in failed else [],
        )
        for position, (each, severity) in enumerate(active)
    ]


@cache
def great_expectations() -> Any:
    """Import the library, which takes seconds, on first use."""
    # Where it finds PySpark it imports it, which is slow, and makes `python -c` exit without a word.
    with _ONE_THREAD:
        spark = {name: sys.modules.get(name) for name in ("pyspark", "pyspark.sql.connect")}
        sys.modules.update(dict.fromkeys(spark))  # type: ignore[arg-type]
        try:
            import great_expectations as library
        finally:
            for name, module in spark.items():
                sys.modules.pop(name)
                sys.modules.update({name: module} if module else {})
    return library


def validate(frame: "pd.DataFrame", expectation: Any, result_format: str) -> Any:
    with _ONE_THREAD:
        return _frames().get_batch({"dataframe": frame}).validate(expectation, result_format=result_format)


@cache
def _frames() -> Any:
    """A batch definition in a context of this process's own, since a stored one loses writes under parallel tasks."""
    library = great_expectations()
    types = library.data_context.types.base
    config = types.DataContextConfig(
        store_backend_defaults=types.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=types.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    context = library.get_context(mode="ephemeral", project_config=config)
    asset = context.data_sources.add_pandas("installcast").add_dataframe_asset("day")
    return asset.add_batch_definition_whole_dataframe("whole")


def _out_of_range(measurements: Sequence[Measurement]) -> set[int]:
    import pandas as pd

    margins = [min(each.observed - each.low, each.high - each.observed) for each in measurements]
    within_limits = great_expectations().expectations.ExpectColumnValuesToBeBetween(
        column="margin", min_value=0, catch_exceptions=False
    )
    outcome = validate(pd.DataFrame({"margin": margins}, dtype=float), within_limits, "COMPLETE")
    return set(map(int, outcome.result["unexpected_index_list"]))
