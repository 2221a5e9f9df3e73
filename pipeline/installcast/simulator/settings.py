"""The settings that read a scenario's files, as a user would write them."""

from typing import Any

from installcast.simulator.delays import CONVERSION_WINDOW_DAYS, POSTBACK_DAYS, VALUE_WINDOW_DAYS
from installcast.simulator.population import NO_ADVERTISING_ID
from installcast.simulator.scenario import Scenario
from installcast.simulator.vendor_events import OUR_MEDIA_SOURCE
from installcast.simulator.vendor_files import HOURLY_LOGS, MARKER


def log_suffix(scenario: Scenario) -> str:
    return ".parquet" if scenario.file_format == "parquet" else ".csv.gz"


def settings_for(scenario: Scenario) -> dict[str, Any]:
    """Without `history`, the features that need searches, app lists or app activity have no source."""
    ad_roles = _same("campaign", "advertiser", "app", "bid", "pricing_type", "target_cpi")
    return {
        "version": 1,
        "logs": _logs(scenario),
        "tables": {
            "ads": {"path": "ads/{day}.csv", "key": "ad_id", "columns": {"ad_format": "format", **ad_roles}},
            "placements": {"path": "placements.csv", "key": "placement_id", "columns": _same("vertical")},
            "users": {"path": "users.csv", "key": "user_id"},
        },
        "attribution": {"conversion_window_days": CONVERSION_WINDOW_DAYS}
        | ({"value_events": ["purchase"], "value_window_days": VALUE_WINDOW_DAYS} if scenario.revenue else {}),
        "features": {
            "demand": [
                *("ad_id", "ad_group", "campaign", "advertiser", "app"),
                *("category", "rating", "format", "creative_colour", "call_to_action"),
            ],
            "supply": ["placement_id", "site", "vertical", "slot_size"],
            "user": ["country", "city", "device_model", "os", "age", "gender"],
            "context": [
                *("hour_of_day", "connection", "session_depth", "screen_theme", "entry_point", "scroll_speed"),
                *("battery", "noise_few", "noise_many", "noise_number"),
                *(["day_of_week"] if scenario.drift else []),
            ],
            "numeric": ["session_depth", "noise_number"],
            **({"training_only": {"slot": 1}} if scenario.slots > 1 else {}),
        },
        "synthesized": {
            "ad_interests": {"text": ["creative_text", "landing_page_text"]},
            "click_feedback": {"by": ["user", "placement_id", "campaign"]},
            "lookalikes": {"segments": "segments"},
        },
    }


def vendor_settings(scenario: Scenario) -> dict[str, Any]:
    """The settings for the same marketplace as `VendorFeed` delivers it."""
    settings = settings_for(scenario)
    logs, device_ids = settings["logs"], ["device.idfa", "device.gps_adid"]
    for name, log in logs.items():
        log["path"] = f"{name}/dt={{day}}/{'hour=*/' if name in HOURLY_LOGS else ''}part-*.parquet"
        log["marker"] = MARKER
    logs["impressions"]["columns"]["user"] = device_ids
    logs["conversions"] = {
        "path": "installs/installs_{day}_*.csv.gz",
        "columns": {
            "time": "Event Time",
            "event": "Event Name",
            "click_id": "Sub Param 1",
            "user": ["IDFA", "Advertising ID"],
            "app": "App ID",
            "media_source": "Media Source",
            "touch_type": "Attributed Touch Type",
            "touch_time": "Attributed Touch Time",
        },
    }
    settings["tables"]["users"]["joins"] = device_ids[0]
    settings["attribution"]["media_sources"] = [OUR_MEDIA_SOURCE]
    settings["features"]["user"] = ["country", "city", "device.model", "device.os", "age", "gender"]
    return settings


def _logs(scenario: Scenario) -> dict[str, dict[str, Any]]:
    report = {**_same("event", "time"), "arrival_time": "arrived_at"}
    columns = {
        "impressions": {
            **_same("impression_id", "bucket", "production_pctr"),
            "time": "shown_at",
            "serve_time": "served_at",
            "arrival_time": "arrived_at",
            "user": "user_id",
            "ad": "ad_id",
        },
        "clicks": {**_same("click_id", "impression_id", "spend"), **report},
        "conversions": {**_same("conversion_id", "click_id"), **report},
    }
    if scenario.revenue:
        columns["conversions"]["value"] = "revenue"
    if scenario.unmatched_cvr and scenario.days > POSTBACK_DAYS:  # or none has come yet
        columns["conversion_counts"] = {"time": "day", "campaign": "campaign", "count": "installs"}
    if scenario.history:
        columns["searches"] = {"user": "user_id", **_same("time", "query", "monetized")}
        columns["app_lists"] = {"user": "user_id", **_same("time", "app")}
        columns["app_activity"] = {"user": "user_id", **_same("time", "category", "platform")}
    logs: dict[str, dict[str, Any]] = {
        name: {"path": f"{name}/{{day}}{log_suffix(scenario)}", "columns": roles} for name, roles in columns.items()
    }
    logs["impressions"]["placeholder_users"] = [NO_ADVERTISING_ID]
    return logs


def _same(*roles: str) -> dict[str, str]:
    """Roles whose columns bear their names."""
    return {role: role for role in roles}
