"""Checking each day's data, and admitting what passed or was accepted."""

from installcast.quality.admission import admission_step, blocking_reasons
from installcast.quality.causes import Cause, likely_cause
from installcast.quality.day_checks import DAY_CHECKS, check_step
from installcast.quality.expectations import require_expectations
from installcast.quality.funnel.result import Funnel
from installcast.quality.history_checks import HISTORY_CHECKS, history_step
from installcast.quality.overrides import Override, accept, exclude, overrides, withdraw
from installcast.quality.results import Profile, Report, Result
from installcast.quality.snapshot_checks import FEATURE_CHECKS, feature_check_step
from installcast.quality.stored_results import (
    DayQuality,
    TrendPoint,
    checked_days,
    day_quality,
    day_results,
    stored_funnel,
    trend,
)

__all__ = [
    "DAY_CHECKS",
    "FEATURE_CHECKS",
    "HISTORY_CHECKS",
    "Cause",
    "DayQuality",
    "Funnel",
    "Override",
    "Profile",
    "Report",
    "Result",
    "TrendPoint",
    "accept",
    "admission_step",
    "blocking_reasons",
    "check_step",
    "checked_days",
    "day_quality",
    "day_results",
    "exclude",
    "feature_check_step",
    "history_step",
    "likely_cause",
    "overrides",
    "require_expectations",
    "stored_funnel",
    "trend",
    "withdraw",
]
