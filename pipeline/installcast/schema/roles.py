"""What a log's columns can mean, and the kinds of model and field."""

from typing import Literal

Task = Literal["ctr", "cvr", "value"]
# The events that are each task's examples, and those that are their positive labels.
STREAMS: dict[Task, tuple[str, str]] = {
    "ctr": ("impressions", "clicks"),
    "cvr": ("clicks", "conversions"),
    "value": ("conversions", "payments"),
}
# `pair` belongs to a user and an ad together; `other` to no known side.
Side = Literal["demand", "supply", "user", "context", "pair", "other"]
SIDES: tuple[Side, ...] = ("demand", "supply", "user", "context", "pair", "other")

# The model trained on all verticals, and the only one where the logs name no vertical.
GLOBAL = "global"
MAX_VERTICALS = 100
DEFAULT_RECIPE = "default"
COMPLETED_VIEW = "completed_view"

BID_ROLES = ("pricing_type", "bid", "target_cpi", "target_roas")
# Roles that describe the served ad or its placement. They may stand in the main log or in a joined table.
ATTRIBUTE_ROLES = ("vertical", "ad", "campaign", "advertiser", "app", "ad_format", *BID_ROLES)
OUTCOME_ROLES = ("clicked", "click_time", "completed", "converted", "conversion_time")
ID_ROLES = ("impression_id", "click_id", "conversion_id")
TIME_ROLES = ("time", "arrival_time", "serve_time", "touch_time")
NUMERIC_ROLES = ("bid", "target_cpi", "target_roas", "spend", "production_pctr", "production_pcvr", "value", "count")

_EVENT = ("time", "arrival_time", "user")
_PROVIDER = ("touch_time", "touch_type", "media_source")  # what an attribution provider credits
_RANKER = ("request_id", "bucket", "production_pctr", "production_pcvr")
_SERVED = (*_EVENT, *ATTRIBUTE_ROLES, "serve_time", "spend", *_RANKER)
LOG_ROLES = {
    "impressions": (*_SERVED, "impression_id", *OUTCOME_ROLES),
    "clicks": (*_SERVED, "click_id", "impression_id", "event", "converted", "conversion_time"),
    "conversions": (*_EVENT, "conversion_id", "click_id", "event", "app", "value", *_PROVIDER),
    "conversion_counts": ("time", "arrival_time", "campaign", "count"),
    "searches": (*_EVENT, "query", "monetized"),
    "app_lists": (*_EVENT, "app"),
    "app_activity": (*_EVENT, "category", "platform"),
}
REQUIRED_ROLES = {
    "conversion_counts": ("campaign", "count"),
    "searches": ("time", "user", "query"),
    "app_lists": ("time", "user", "app"),
    "app_activity": ("time", "user", "category"),
}
