"""What a log's columns can mean, and the kinds of model and field."""

from typing import Literal

Task = Literal["ctr", "cvr"]
# The events that are each task's examples, and those that are their positive labels.
STREAMS: dict[Task, tuple[str, str]] = {"ctr": ("impressions", "clicks"), "cvr": ("clicks", "conversions")}
# `pair` belongs to a user and an ad together; `other` to no known side.
Side = Literal["demand", "supply", "user", "context", "pair", "other"]
SIDES: tuple[Side, ...] = ("demand", "supply", "user", "context", "pair", "other")

# The model trained on all verticals, and the only one where the logs name no vertical.
GLOBAL = "global"
MAX_VERTICALS = 100
DEFAULT_RECIPE = "default"
COMPLETED_VIEW = "completed_view"

# Roles that describe the served ad or its placement. They may stand in the main log or in a joined table.
ATTRIBUTE_ROLES = ("vertical", "ad", "campaign", "advertiser", "app", "ad_format", "bid", "pricing_type", "target_cpi")
OUTCOME_ROLES = ("clicked", "click_time", "completed", "converted", "conversion_time")
ID_ROLES = ("impression_id", "click_id", "conversion_id")
TIME_ROLES = ("time", "arrival_time", "serve_time", "touch_time")
NUMERIC_ROLES = ("bid", "target_cpi", "spend", "production_pctr", "production_pcvr")

_EVENT = ("time", "arrival_time", "user")
_PROVIDER = ("touch_time", "touch_type", "media_source")  # what an attribution provider credits
_SERVED = (*_EVENT, *ATTRIBUTE_ROLES, "serve_time", "spend", "bucket", "production_pctr", "production_pcvr")
LOG_ROLES = {
    "impressions": (*_SERVED, "impression_id", *OUTCOME_ROLES),
    "clicks": (*_SERVED, "click_id", "impression_id", "event", "converted", "conversion_time"),
    "conversions": (*_EVENT, "conversion_id", "click_id", "event", "app", *_PROVIDER),
    "searches": (*_EVENT, "query", "monetized"),
    "app_lists": (*_EVENT, "app"),
    "app_activity": (*_EVENT, "category", "platform"),
}
REQUIRED_ROLES = {
    "searches": ("time", "user", "query"),
    "app_lists": ("time", "user", "app"),
    "app_activity": ("time", "user", "category"),
}
