"""What the names of columns and files usually mean in ad logs. Patterns are tried in order, on a name's words."""

import re
from collections.abc import Iterable

from installcast.schema.roles import Side

_AT = "(time|timestamp|ts|at|date|datetime)(_utc|_ms)?"
_IMPRESSION = "(impression|imp)"
_CLICK_TIME = f"click(ed)?_{_AT}"
_CONVERSION_TIME = f"(conversion|converted|install|installed|attributed)_{_AT}"

EVENT_LOGS = ("impressions", "clicks", "conversions")
TIMES: dict[str, tuple[str, ...]] = {
    "touch_time": (f"(attributed_)?touch_{_AT}",),
    "arrival_time": (f"(arrival|arrived|received|ingested|reported)(_{_AT})?",),
    "serve_time": (f"served?_{_AT}",),
    "click_time": (_CLICK_TIME,),
    "conversion_time": (_CONVERSION_TIME,),
}
OWN_TIME = {
    "impressions": (f"({_IMPRESSION}|shown|view)_{_AT}",),
    "clicks": (_CLICK_TIME,),
    "conversions": (_CONVERSION_TIME,),
}
ANY_TIME = (f"((event|created|log)_)?{_AT}", f"(.*_)?({_AT}|hour|day|epoch|when|created)")
LABELS = {
    "clicked": ("((is|has|was)_)?(click|clicks|clicked|clk)",),
    "completed": ("((is|video|view)_)?completed?(_view)?",),
    "converted": ("((is|has|was)_)?(attributed|converted|conversions?|installs?|installed)",),
}
ANY_LABEL = ("label|target|y|outcome|response",)
ADVERTISING_IDS = ("(.*_)?idfa", "(.*_)?(advertising_id|gps_adid|gaid|aaid|ifa|maid)")
ROLES = {
    "impression_id": (f"{_IMPRESSION}_?id",),
    "click_id": ("click_?id",),
    "conversion_id": ("(conversion|install|postback)_?id",),
    "user": (
        "(hashed_|anonymous_)?(user(_?id)?|uid)(_hash)?",
        *ADVERTISING_IDS,
        "device_?id|(cookie|visitor|customer|member|player)(_id)?",
        "(device_|user_)?ip(_address)?",
    ),
    "event": ("event(_name)?",),
    "media_source": ("media_source|network_name|ad_network",),
    "touch_type": ("(attributed_)?touch_type|impression_based",),
    "query": ("(search_)?query",),
    "spend": ("spend|cost",),
    "production_pctr": ("(production_)?pctr",),
    "production_pcvr": ("(production_)?pcvr",),
    "ad": ("ad(_id)?|creative(_id)?|item_id",),
    "campaign": ("campaign(_id)?",),
    "advertiser": ("advertiser(_id)?",),
    "app": ("app(_id)?",),
    "ad_format": ("(ad_)?format",),
    **{
        role: (role,)
        for role in ("vertical", "bid", "pricing_type", "target_cpi", "bucket", "monetized", "category", "platform")
    },
}
# A provider hands a network's click id back in a parameter of the tracking link.
ID_WORDS = "id|key|token|uuid|sub|param|label"
ROW_ID = ("(event_|row_)?id",)
KIND_COLUMN = ("(activity|event)_(kind|type)|kind|type|event",)
SOURCES = {
    "app_lists": "app_lists?",
    "app_activity": "app_activity",
    "searches": "search(es)?",
    "conversions": "conversions?|installs?|postbacks?",
    "clicks": "clicks?",
    "impressions": "impressions?|imps?",
    "placements": "placements?|sites?|publishers?",
    "users": "users?|profiles?",
    "ads": "ads|items?|creatives?|campaigns?",
}
SIDES: tuple[tuple[Side, str], ...] = (
    ("pair", "user_(item|ad|app)|affinity"),
    ("context", "conn|connection|network|hour|weekday|session|battery"),
    ("user", "user|device|os|platform|browser|country|region|city|geo|language|gender|age|ip|carrier"),
    ("supply", "site|pub|publisher|placement|channel|banner|slot|exchange|domain|vertical|media_source"),
    ("demand", "ad|adgroup|adset|creative|campaign|advertiser|item|product|brand|app"),
)
QUANTITY = "count|num|n|total|price|amount|rating|score|depth|days|seconds|age"
KNOWN_LATER = "position|rank|propensity|revenue|payout|dwell|attributed|attribution|touch|won|win|clearing"


def words(name: str) -> str:
    """`Attributed Touch Time`, `{click_time}` and `clickTime` alike, as lower-case words joined by underscores."""
    return "_".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def named(patterns: Iterable[str], names: Iterable[str]) -> list[str]:
    """The names that a pattern matches whole, best first."""
    names = list(names)
    return [name for pattern in patterns for name in names if re.fullmatch(pattern, words(name))]


def mentions(pattern: str, name: str) -> bool:
    return bool(re.search(rf"(^|_)({pattern})(_|\d|$)", words(name)))
