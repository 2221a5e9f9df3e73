"""Joining clicks to impressions, conversions to clicks, and tables to all three; and how late outcomes come."""

from installcast.attribution.app_lags import AppLags, estimate_app_lags
from installcast.attribution.artifact import ATTRIBUTED
from installcast.attribution.events import (
    admitted_kind,
    arrival_days,
    arrivals,
    event_view,
    first_event_day,
    has_events,
)
from installcast.attribution.joins import attributed_streams, attribution_days, attribution_step
from installcast.attribution.lag import LagCurve, estimate_lag
from installcast.attribution.lookups import column_holder, join_lookups, lookup_inputs, stored_lists, table_lookups
from installcast.attribution.matching import ConversionRules

__all__ = [
    "ATTRIBUTED",
    "AppLags",
    "ConversionRules",
    "LagCurve",
    "admitted_kind",
    "arrival_days",
    "arrivals",
    "attributed_streams",
    "attribution_days",
    "attribution_step",
    "column_holder",
    "estimate_app_lags",
    "estimate_lag",
    "event_view",
    "first_event_day",
    "has_events",
    "join_lookups",
    "lookup_inputs",
    "stored_lists",
    "table_lookups",
]
