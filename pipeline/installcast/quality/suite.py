"""Judging measurements with Great Expectations.

DuckDB reduces a day to a small frame with a row for each measurement, and a suite holds that frame to its limits. So
the suite costs the same for fifty rows as for fifty million.
"""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from installcast.config.quality import Quality
from installcast.quality.results import Result, SampleRow

if TYPE_CHECKING:
    import pandas as pd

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


def judge(measurements: Iterable[Measurement], quality: Quality) -> list[Result]:
    active = [(each, severity) for each in measurements if (severity := quality.rule(each.check).severity) != "off"]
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


def great_expectations() -> Any:
    """Import the library, which takes seconds, on first use."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it imports PySpark where it finds it, which warns about pandas
        import great_expectations as library

    return library


def validate(frame: "pd.DataFrame", expectations: Sequence[Any], result_format: str) -> list[Any]:
    """Run a suite in a context of its own, since a shared one loses writes under parallel tasks."""
    library = great_expectations()
    types = library.data_context.types.base
    config = types.DataContextConfig(
        store_backend_defaults=types.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=types.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    context = library.get_context(mode="ephemeral", project_config=config)
    asset = context.data_sources.add_pandas("installcast").add_dataframe_asset("day")
    batch = asset.add_batch_definition_whole_dataframe("whole").get_batch({"dataframe": frame})
    suite = library.ExpectationSuite("day", expectations=list(expectations))
    return list(batch.validate(suite, result_format=result_format).results)


def _out_of_range(measurements: Sequence[Measurement]) -> set[int]:
    import pandas as pd

    frame = pd.DataFrame(
        [(each.low, each.observed, each.high) for each in measurements],
        columns=["low", "observed", "high"],
        dtype=float,
    )
    at_least = great_expectations().expectations.ExpectColumnPairValuesAToBeGreaterThanB
    suite = [
        at_least(column_A=larger, column_B=smaller, or_equal=True, catch_exceptions=False)
        for larger, smaller in (("observed", "low"), ("high", "observed"))
    ]
    outcomes = validate(frame, suite, "COMPLETE")
    return {int(position) for outcome in outcomes for position in outcome.result["unexpected_index_list"]}
