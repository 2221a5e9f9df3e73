"""A day's stored checks as Great Expectations' suites and validation results, for teams that keep Data Docs."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

from installcast.lake import Manifest, Project
from installcast.quality.overrides import stored_checks
from installcast.quality.results import Report, Result, read_report
from installcast.schema.days import day_key
from installcast.schema.hashing import safe_name

_SEVERITIES = {"warn": "warning", "block": "critical"}
_FILLED = "expect_column_proportion_of_non_null_values_to_be_between"


@dataclass(frozen=True)
class _Expectation:
    type: str
    kwargs: dict[str, Any]
    observed: float | None
    result: Result
    of_rows: bool = True  # or else of the one row of measurements

    @property
    def configuration(self) -> dict[str, Any]:
        meta = {"check": self.result.check, "finding": self.result.message}
        return {"type": self.type, "kwargs": self.kwargs, "meta": meta, "severity": _SEVERITIES[self.result.severity]}

    @property
    def outcome(self) -> dict[str, Any]:
        return {
            "success": self.result.passed,
            "expectation_config": self.configuration,
            "result": {} if self.observed is None else {"observed_value": self.observed},
            "meta": {},
            "exception_info": {"raised_exception": False, "exception_traceback": None, "exception_message": None},
        }


def save_suites(project: Project, day: date, folder: Path) -> int:
    """Write two files for each suite, and return the number of suites."""
    suites: dict[str, list[_Expectation]] = defaultdict(list)
    for manifest in stored_checks(project, day):
        report = read_report(project.lake, manifest)
        for each in _expectations(manifest, report):
            suites[f"{safe_name(report.name)}.{day_key(day)}{'' if each.of_rows else '.measurements'}"].append(each)
    folder.mkdir(parents=True, exist_ok=True)
    meta = {"great_expectations_version": version("great-expectations")}
    for name, expectations in suites.items():
        suite = {"name": name, "expectations": [each.configuration for each in expectations], "meta": meta}
        for kind, content in (("suite", suite), ("result", _validation_result(name, day, expectations, meta))):
            (folder / f"{name}.{kind}.json").write_text(json.dumps(content, indent=2))
    return len(suites)


def _expectations(manifest: Manifest, report: Report) -> Iterator[_Expectation]:
    listed = iter(manifest.settings.get("expectations", ()))  # the user's own, in the order of their results
    for result in report.results:
        column, observed, low, high = result.column, result.observed, result.low, result.high
        if result.check.startswith("expect_"):
            yield _Expectation(result.check, next(listed)["kwargs"], observed, result)
        elif result.check in ("volume", "lost_rows"):
            whole = {"min_value": low and math.ceil(low), "max_value": high and math.floor(high)}
            yield _Expectation("expect_table_row_count_to_be_between", whole, observed, result)
        elif result.check == "missing_column":
            yield _Expectation("expect_column_to_exist", {"column": column}, None, result)
        elif result.check == "never_filled" and report.profile and observed is not None:
            some = {"column": column, "min_value": 0, "strict_min": True}
            yield _Expectation(_FILLED, some, observed / report.profile.rows, result)
        elif result.check == "emptied_column":
            yield _Expectation(_FILLED, {"column": column, "min_value": low}, observed, result)
        elif result.check == "empty_values" and observed is not None and high is not None:
            yield _Expectation(_FILLED, {"column": column, "min_value": max(1 - high, 0)}, 1 - observed, result)
        else:
            limits = {"column": result.key, "min_value": low, "max_value": high}
            yield _Expectation("expect_column_max_to_be_between", limits, observed, result, of_rows=False)


def _validation_result(name: str, day: date, expectations: list[_Expectation], meta: dict[str, str]) -> dict[str, Any]:
    passed, source = sum(each.result.passed for each in expectations), name.partition(".")[0]
    return {
        "success": passed == len(expectations),
        "suite_name": name,
        "results": [each.outcome for each in expectations],
        "suite_parameters": {},
        "statistics": {
            "evaluated_expectations": len(expectations),
            "successful_expectations": passed,
            "unsuccessful_expectations": len(expectations) - passed,
            "success_percent": 100 * passed / len(expectations),
        },
        "meta": {
            **meta,
            "expectation_suite_name": name,
            "run_id": {"run_name": "installcast", "run_time": f"{day.isoformat()}T00:00:00+00:00"},
            "batch_kwargs": {"data_asset_name": source},
        },
    }
