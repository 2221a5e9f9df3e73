"""Which click a conversion is credited to, as SQL over the views `children` (conversions) and `parents` (clicks).

Attribution and the daily funnel both match here, so what the funnel reports is what the labels hold.
"""

from dataclasses import dataclass
from typing import Self

from installcast.config import Settings
from installcast.schema.columns import sql_text
from installcast.schema.days import SECONDS_PER_DAY
from installcast.schema.ids import canonical_id_sql

# An outcome may be stamped this long before its cause, since two servers' clocks differ.
CLOCK_SKEW_SECONDS = 300

# AppsFlyer names the touch's type, and Adjust has a flag that is set for impressions.
_VIEW_THROUGH = "'impression', 'view', 'view_through', 'view-through', 'vta', 'engaged_view', 'tv', '1', 'true'"


def within_window(days: float, skew_seconds: int = CLOCK_SKEW_SECONDS) -> str:
    return (
        f"child.event_time >= parent.event_time - INTERVAL {skew_seconds} SECOND"
        f" AND child.event_time <= parent.event_time + INTERVAL {round(days * SECONDS_PER_DAY)} SECOND"
    )


@dataclass(frozen=True)
class ConversionRules:
    """What the settings say of conversions. Columns are stored names."""

    window_days: float
    parent_key: str = "event_id"  # the click's column that a click id names
    in_row: bool = False
    by_click_id: bool = True
    by_user: bool = False
    has_touch_time: bool = False
    event: str | None = None  # where the log has several kinds
    click_app: str | None = None
    app: str | None = None
    touch_type: str | None = None
    media_source: str | None = None
    media_sources: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: Settings) -> Self:
        log, clicks, rules = settings.logs.conversions, settings.logs.clicks, settings.attribution
        if log is None:
            in_impression_row = settings.log_of("conversions") == "impressions"
            return cls(rules.conversion_window_days, "example_id" if in_impression_row else "event_id", in_row=True)
        click_app = settings.role_column("app") or (clicks.column("app") if clicks else None)
        return cls(
            rules.conversion_window_days,
            parent_key="event_id" if clicks else "example_id",
            by_click_id="click_id" in log.columns,
            by_user={"user", "time"} <= log.columns.keys(),
            has_touch_time="touch_time" in log.columns,
            event=(rules.conversion_event or "install").lower() if "event" in log.columns else None,
            click_app=click_app if {"user", "app"} <= log.columns.keys() else None,
            app=log.column("app"),
            touch_type=log.column("touch_type"),
            media_source=log.column("media_source"),
            media_sources=tuple(sorted(name.lower() for name in rules.media_sources)),
        )

    @property
    def columns(self) -> list[str]:
        """The user's columns that the SQL reads of a conversion."""
        return [column for column in (self.app, self.touch_type, self.media_source) if column]

    @property
    def is_event(self) -> str:
        return f"LOWER(child.event_name) = {sql_text(self.event)}" if self.event else "TRUE"

    @property
    def not_ours(self) -> str | None:
        """Why the provider credits none of our clicks: `organic`, `other_network` or `view_through`; or else NULL."""
        source = f"LOWER({canonical_id_sql(f'child.{self.media_source}')})" if self.media_source else "NULL"
        cases = {}
        if self.media_source:
            cases[f"{source} = 'organic'"] = "organic"
        if self.media_source and self.media_sources:
            cases[f"{source} NOT IN ({', '.join(map(sql_text, self.media_sources))})"] = "other_network"
        if self.touch_type:
            cases[f"LOWER(child.{self.touch_type}) IN ({_VIEW_THROUGH})"] = "view_through"
        if self.media_source or self.has_touch_time:
            cases[f"child.parent_id IS NULL AND child.touch_time IS NULL AND {source} IS NULL"] = "organic"
        whens = " ".join(f"WHEN {condition} THEN '{reason}'" for condition, reason in cases.items())
        return f"CASE {whens} END" if cases else None

    @property
    def wanted(self) -> str:
        return f"{self.is_event} AND {self.not_ours} IS NULL" if self.not_ours else self.is_event

    @property
    def same_user(self) -> str:
        """The click is the user's, on the same app. Empty where the log does not match by user."""
        if not self.by_user:
            return ""
        apps = map(canonical_id_sql, (f"parent.{self.click_app}", f"child.{self.app}"))
        return "parent.user_id = child.user_id" + (f" AND {' = '.join(apps)}" if self.click_app else "")

    @property
    def matchable(self) -> str:
        """Whether a click has an id that a conversion could name. One that has none is no evidence either way."""
        ids = ["id_missing IS NOT TRUE"] * self.by_click_id + ["user_id IS NOT NULL"] * self.by_user
        return "TRUE" if self.in_row else f"({' OR '.join(ids)})"

    def matches(self, columns: str) -> str:
        """A row of `columns` for each conversion that finds its click: by id, or else by user and time."""
        by_id = f"""
            SELECT {columns} FROM children AS child
            JOIN parents AS parent ON parent.{self.parent_key} = child.parent_id
            WHERE {self.wanted} AND {within_window(self.window_days)}"""
        if not self.by_user:
            return by_id
        apart = "ABS(EPOCH(parent.event_time) - EPOCH(child.touch_time))"
        # The earliest day on which any click fits decides, or a late click would win the same install again.
        known_on = "CAST(GREATEST(parent.arrival_time, child.arrival_time) AS DATE)"
        last_click = f"{within_window(self.window_days, 0)} AND {known_on} = CAST(child.arrival_time AS DATE)"
        return f"""{by_id}
            UNION ALL SELECT {columns} FROM children AS child JOIN parents AS parent ON {self.same_user}
            WHERE child.parent_id IS NULL AND {self.wanted} AND {within_window(self.window_days)}
                AND CASE WHEN child.touch_time IS NULL THEN {last_click} ELSE {apart} <= {CLOCK_SKEW_SECONDS} END
            QUALIFY ROW_NUMBER() OVER (
                PARTITION BY child.event_id
                ORDER BY {known_on}, {apart}, parent.event_time DESC, parent.event_id) = 1"""
