"""The user's own expectations, run by Great Expectations on a day's rows or their stable sample.

The library takes seconds to import, so it is loaded only where the settings list an expectation.
"""

import re
import sys
import threading
import warnings
from collections.abc import Mapping
from functools import cache
from typing import Any
from unittest import mock

from installcast.config import Settings
from installcast.config.quality import Expectation
from installcast.lake import Project, Runtime
from installcast.lake.engine import DuckDB
from installcast.quality.checked_rows import sample_rows
from installcast.quality.measurements import SAMPLE_ROWS
from installcast.quality.results import Result, SampleRow
from installcast.schema.columns import stored_name
from installcast.schema.errors import suggest

EXPECTATION_ROWS = 500_000
# Cells are text, and are read as numbers for these expectations.
_ON_NUMBERS = re.compile(r"_(values|min|max|mean|median|stdev|sum)_to_be_between|greater_than|z_scores|sum_to|creasing")
_ONE_THREAD = threading.RLock()  # the library keeps its active batch, and much else, in shared state


def expectations_of(settings: Settings, name: str) -> dict[int, Expectation]:
    """The source's expectations, by their position in the settings."""
    for position, expectation in enumerate(settings.quality.expectations):
        if expectation.log and expectation.log not in settings.sources:
            cause = f"no log or table {expectation.log!r}; {suggest(expectation.log, settings.sources)}"
            raise settings.error(f"quality.expectations.{position}.log", cause)
    listed = enumerate(settings.quality.expectations)
    return {position: each for position, each in listed if (each.log or settings.main_name) == name}


def require_expectations(project: Project) -> None:
    """Raise an InputError for an expectation that Great Expectations does not know, or whose arguments it refuses."""
    for name in project.settings.sources:
        for position, expectation in expectations_of(project.settings, name).items():
            _instantiate(project, position, expectation)


def judge_expectations(
    runtime: Runtime, engine: DuckDB, expectations: Mapping[int, Expectation], headers: Mapping[str, str]
) -> list[Result]:
    return [
        _judge(engine, headers, expectation, _instantiate(runtime, position, expectation))
        for position, expectation in expectations.items()
    ]


def _library() -> Any:
    # It imports PySpark, which ends a `python -c` process, taking it for its own doctests, unless that has a prompt.
    prompt = mock.patch.object(sys, "ps1", getattr(sys, "ps1", ""), create=True)
    with _ONE_THREAD, prompt, warnings.catch_warnings(action="ignore", category=FutureWarning):
        import great_expectations
    return great_expectations


@cache
def _frames() -> Any:
    """A batch definition in a context of this process's own, since a stored one loses writes under parallel tasks."""
    library = _library()
    types = library.data_context.types.base
    config = types.DataContextConfig(
        store_backend_defaults=types.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=types.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    context = library.get_context(mode="ephemeral", project_config=config)
    asset = context.data_sources.add_pandas("installcast").add_dataframe_asset("day")
    return asset.add_batch_definition_whole_dataframe("whole")


def _instantiate(runtime: Runtime, position: int, expectation: Expectation) -> Any:
    key = f"quality.expectations.{position}"
    registry = _library().expectations.registry
    known = registry.list_registered_expectation_implementations()
    if expectation.type not in known:
        raise runtime.error(f"{key}.type", f"unknown expectation; {suggest(expectation.type, known)}")
    try:
        return registry.get_expectation_impl(expectation.type)(**expectation.kwargs)
    except (ValueError, _library().exceptions.GreatExpectationsError) as error:
        raise runtime.error(f"{key}.kwargs", " ".join(str(error).split())) from None


def _judge(engine: DuckDB, headers: Mapping[str, str], expectation: Expectation, instance: Any) -> Result:
    named = [getattr(instance, argument, None) for argument in ("column", "column_A", "column_B")]
    columns = list(dict.fromkeys([*filter(None, named), *getattr(instance, "column_list", ())]))
    arguments = ", ".join(f"{key}={value}" for key, value in sorted(expectation.kwargs.items()))
    stored = {stored_name(header): column for column, header in headers.items()}
    observed, samples = None, []
    if absent := [column for column in columns if stored_name(column) not in stored]:
        passed, finding = False, f"there is no column {absent[0]!r}; {suggest(absent[0], headers.values())}"
    else:
        sources = [stored[stored_name(column)] for column in columns]
        cells = [_cell(source, expectation) for source in sources]
        select = ", ".join(f"{cell} AS cell_{number}" for number, cell in enumerate([*cells, "rowid"]))
        frame = engine.query(f"SELECT {select} FROM sampled ORDER BY event_time, {', '.join(headers)}").to_pandas()
        row_ids = frame.pop(f"cell_{len(cells)}")
        with _ONE_THREAD:
            batch = _frames().get_batch({"dataframe": frame.set_axis(columns, axis="columns")})
            outcome = batch.validate(instance, result_format="SUMMARY")
        passed, (observed, finding) = bool(outcome.success), _finding(outcome)
        positions = [] if passed else outcome.result.get("partial_unexpected_index_list") or []
        samples = _rows_at(engine, headers, row_ids[positions[:SAMPLE_ROWS]].tolist())
    return Result(
        check=expectation.type,
        column=", ".join(columns),
        severity=expectation.severity,
        passed=passed,
        observed=observed,
        message=f"{expectation.type.replace('_', ' ')} ({arguments}): {finding}",
        samples=samples,
    )


def _cell(column: str, expectation: Expectation) -> str:
    as_number = column.startswith("c_") and _ON_NUMBERS.search(expectation.type)
    return f"TRY_CAST({column} AS DOUBLE)" if as_number else column


def _finding(outcome: Any) -> tuple[float | None, str]:
    result = outcome.result
    if "unexpected_count" in result:
        count, rows = result["unexpected_count"], result["element_count"]
        return count / rows if rows else None, f"{count:,} of {rows:,} rows checked do not meet it"
    if "observed_value" in result:
        value = result["observed_value"]
        return float(value) if isinstance(value, int | float) else None, f"observed {str(value)[:200]}"
    faults = [outcome.exception_info, *outcome.exception_info.values()]
    causes = [
        fault["exception_message"] for fault in faults if hasattr(fault, "get") and fault.get("exception_message")
    ]
    return None, f"it could not be evaluated: {causes[0]}" if causes else "met" if outcome.success else "not met"


def _rows_at(engine: DuckDB, headers: Mapping[str, str], row_ids: list[int]) -> list[SampleRow]:
    return sample_rows(engine, "sampled", headers, f"rowid IN {row_ids}") if row_ids else []
