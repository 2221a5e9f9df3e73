"""Settings of the data checks."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from installcast.config.section import Section, SettingError
from installcast.schema.errors import suggest

Severity = Literal["warn", "block"]


class Rule(NamedTuple):
    severity: Severity | Literal["off"]
    unit: Literal["share", "factor", "none"] = "none"
    limit: int | float = 0


Rules = Mapping[str, Rule]  # by check

DEFAULT_RULES = {
    "file_faults": Rule("block"),
    "row_cap": Rule("warn"),
    "bad_rows": Rule("warn", "share", 0),
    "quarantine": Rule("block", "share", 0.05),
    "duplicates": Rule("warn", "share", 0.02),
    "time_order": Rule("warn", "share", 0.001),
    "placeholder_ids": Rule("warn", "share", 0.05),
    "never_filled": Rule("warn"),
    "long_lists": Rule("warn", "share", 0),
    "missing_column": Rule("block"),
    "schema": Rule("warn"),
    "emptied_column": Rule("block", "factor", 10),
    "empty_values": Rule("warn", "share", 0.15),
    "anonymous_rows": Rule("warn", "share", 0.15),
    "new_values": Rule("warn", "share", 0.2),
    "near_misses": Rule("warn", "share", 0),
    "drift": Rule("warn", "share", 0.2),
    "volume": Rule("warn", "factor", 2),
    "lost_rows": Rule("block", "factor", 1.5),
    "segment_volume": Rule("warn", "factor", 3),
    "orphans": Rule("warn", "share", 0.1),
    "unjoinable": Rule("block", "share", 0.99),
    "unmatched_conversions": Rule("block", "share", 0.3),
    "segment_orphans": Rule("warn", "share", 0.02),
    "segment_unjoinable": Rule("block", "share", 0.15),
    "clicks_without_id": Rule("warn", "share", 0.5),
    "ctr_swing": Rule("warn", "factor", 1.4),
    "ctr_break": Rule("block", "factor", 3),
    "cvr_swing": Rule("warn", "factor", 1.5),
    "cvr_break": Rule("block", "factor", 3),
    "feature_coverage": Rule("warn", "factor", 2),
    "feature_values": Rule("warn", "share", 0.25),
    "feature_drift": Rule("warn", "share", 0.3),
}


class Check(Section):
    severity: Severity | Literal["off"] | None = None
    """Whether a failure warns or blocks the day, or the check is off. Each check has its own default."""
    limit: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """The share or factor at which it fails. Each check has its own default."""


class Expectation(Section):
    """One of Great Expectations' column expectations, under its own name and with its own arguments."""

    type: str = Field(pattern=r"^expect_(column|compound|multicolumn|select_column)_")
    """Its name in Great Expectations."""
    kwargs: dict[str, Any]
    """Its arguments there."""
    log: str | None = None
    """The log or table that it checks. By default it is the main log."""
    severity: Severity = "warn"
    """Whether a failure warns or blocks the day."""

    @model_validator(mode="after")
    def _holds_no_code(self) -> Self:
        if "row_condition" in self.kwargs:
            raise SettingError("kwargs.row_condition", "not supported; an expectation covers all of a day's rows")
        return self


class Quality(Section):
    history_days: Annotated[int, Field(ge=1, le=56)] = 7
    """How many earlier days a day is compared with."""
    checks: dict[str, Check] = {}
    """Changes to the built-in checks, by name."""
    expectations: list[Expectation] = []
    """Checks of your own."""

    def rule(self, check: str) -> Rule:
        default, given = DEFAULT_RULES[check], self.checks.get(check, Check())
        limit = default.limit if given.limit is None else given.limit
        return Rule(given.severity or default.severity, default.unit, limit)

    def rules(self, checks: Iterable[str]) -> dict[str, Rule]:
        return {check: self.rule(check) for check in checks}

    @model_validator(mode="after")
    def _limits_fit_their_checks(self) -> Self:
        for name, check in self.checks.items():
            if name not in DEFAULT_RULES:
                raise SettingError(f"checks.{name}", f"unknown check; {suggest(name, DEFAULT_RULES)}")
            if check.limit is None:
                continue
            unit, key = DEFAULT_RULES[name].unit, f"checks.{name}.limit"
            if unit == "none":
                raise SettingError(key, "this check has a severity but no limit")
            if unit == "share" and check.limit > 1:
                raise SettingError(key, f"this limit is a share from 0 to 1, not {check.limit:g}")
            if unit == "factor" and check.limit < 1:
                raise SettingError(key, f"this limit is a factor of 1 or more, not {check.limit:g}")
        return self
