"""Settings that say where the user's files are and how to read them."""

import codecs
import re
from typing import Literal, Self
from zoneinfo import available_timezones

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from installcast.config.section import Section, SettingError
from installcast.schema.columns import stored_name
from installcast.schema.errors import suggest
from installcast.schema.roles import ATTRIBUTE_ROLES, COMPLETED_VIEW, LOG_ROLES, REQUIRED_ROLES


class Source(Section):
    path: str = Field(min_length=1)
    """A file, folder or pattern, relative to the settings or in a bucket. It may hold `*`, `?`, `**/` and `{day}`."""
    columns: dict[str, str | list[str]] = {}
    """Your column for each role, as `role: column`. Only `user` takes a list, of which the first filled counts."""
    format: Literal["csv", "tsv", "jsonl", "parquet"] | None = None
    """By default it is found from the suffix or the content."""
    header: list[str] | None = None
    """The columns' names, for a file that has no header."""
    separator: str | None = Field(None, min_length=1, max_length=1)
    """Between the cells of a text file. By default it is found from the first rows."""
    decimal: Literal[".", ","] = "."
    """The decimal mark of numbers in a text file."""
    skip_rows: NonNegativeInt = 0
    """Lines to pass over at the top."""
    encoding: str = "utf-8"
    """Of a text file: any of Python's, such as `cp1252`."""
    where: dict[str, list[str]] = {}
    """Only rows with these values are read, as `column: [values]`."""
    marker: str | None = Field(None, min_length=1)
    """The file, such as `_SUCCESS`, that says that a day is whole."""

    @model_validator(mode="after")
    def _marker_has_a_day(self) -> Self:
        if self.marker and not self.by_day:
            raise SettingError("marker", "a marker says that a day is whole, so put {day} in `path`")
        if self.marker and "{day}" not in self.marker and re.search(r"\{day\}[^/]*[.*][^/]*$", self.path):
            raise SettingError("marker", 'the days share one folder, so put the day in its name, as in "{day}.done"')
        return self

    @field_validator("separator", mode="before")
    @classmethod
    def _tab(cls, separator: object) -> object:
        return "\t" if separator == "\\t" else separator  # YAML reads the escape only inside double quotes

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError(f"unknown encoding {encoding!r}; common ones are utf-8, utf-16 and cp1252") from None
        return codecs.lookup(encoding).name.removesuffix("-sig")

    @field_validator("columns", mode="before")
    @classmethod
    def _one_column_a_role(cls, columns: object) -> object:
        for role, given in columns.items() if isinstance(columns, dict) else ():
            if isinstance(given, list) and role != "user":
                raise SettingError(role, "name one column; only `user` takes a list")
            if given is None or given == []:
                raise SettingError(role, "has no value")
            if not all(isinstance(header, str) for header in (given if isinstance(given, list) else [given])):
                raise SettingError(role, "expected text; put text that starts with {, * or % in quotes")
        return columns

    def headers(self, *roles: str) -> list[str]:
        """The columns that play any of `roles`, as the settings spell them."""
        given = (self.columns.get(role, []) for role in roles)
        return [header for each in given for header in ([each] if isinstance(each, str) else each)]

    def stored_columns(self, *roles: str) -> list[str]:
        return list(map(stored_name, self.headers(*roles)))

    def column(self, role: str) -> str | None:
        """The stored name of the column that plays `role`; of several, the first."""
        return next(iter(self.stored_columns(role)), None)

    @property
    def by_day(self) -> bool:
        return "{day}" in self.path


class Log(Source):
    time_format: str | None = None
    """A `strptime` format, or `%s` for epoch times. Common spellings need none."""
    time_zone: str = "UTC"
    """The zone of times that have no offset."""
    placeholder_users: list[str] = []
    """Ids that stand for no user. The all-zero advertising id always does."""
    labels_final: bool = False
    """No more outcomes will be reported, so the newest days' labels count as mature."""

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        if zone != "UTC" and zone not in available_timezones():
            raise ValueError(f"unknown time zone {zone!r}; {suggest(zone, available_timezones())}")
        return zone

    @property
    def dated(self) -> bool:
        return "time" in self.columns or self.by_day


class Table(Source):
    """Ads, placements or users. With `{day}` in its path, each file is the whole table at the start of that day."""

    key: str
    """The column that identifies a row."""
    joins: str | None = None
    """The main log's column that holds the key, where it has another name."""

    @model_validator(mode="after")
    def _known_roles(self) -> Self:
        _check_roles("columns", self, ATTRIBUTE_ROLES)
        return self


class Logs(Section):
    impressions: Log | None = None
    """A row for each ad that was shown. It gives a CTR model."""
    clicks: Log | None = None
    """A row for each click. With no impressions, it is the main log."""
    conversions: Log | None = None
    """A row for each install or later event, unless those stand in their click's row."""
    conversion_counts: Log | None = None
    """Installs that come as counts by campaign and day."""
    searches: Log | None = None
    """Users' queries, for the feature `search_interests`."""
    app_lists: Log | None = None
    """The apps that users have, for the feature `install_propensity`."""
    app_activity: Log | None = None
    """Users' sessions in apps, for the features `app_activity` and `lookalikes`."""

    @property
    def named(self) -> dict[str, Log]:
        return {name: log for name, log in self if log is not None}

    @model_validator(mode="after")
    def _known_roles(self) -> Self:
        for name, log in self.named.items():
            _check_roles(f"{name}.columns", log, LOG_ROLES[name])
            _require(name, log, *REQUIRED_ROLES.get(name, ()), why="this log cannot be used without it")
        return self

    @model_validator(mode="after")
    def _joinable(self) -> Self:
        main = self.impressions or self.clicks
        if main is None:
            raise SettingError("impressions", "give an impressions log, a clicks log or both")
        for name, log in self.named.items():
            if log.dated != main.dated:
                raise SettingError(f"{name}.columns.time", "give every log a time, or none")
        if self.impressions and self.clicks:
            for name in ("impressions", "clicks"):
                _require(name, self.named[name], "impression_id", why="it joins clicks to impressions")
        if self.conversions and "click_id" not in self.conversions.columns:
            for name, log in (
                ("conversions", self.conversions),
                ("impressions" if self.impressions else "clicks", main),
            ):
                _require(name, log, "user", "time", why="conversions with no click_id go to the user's last click")
        elif self.conversions and self.clicks:
            _require("clicks", self.clicks, "click_id", why="it joins conversions to clicks")
        elif self.conversions:
            _require("impressions", main, "impression_id", why="with no clicks log, a conversion's click_id names it")
        return self

    @model_validator(mode="after")
    def _outcomes_have_one_source(self) -> Self:
        for outcome in ("clicks", "conversions"):
            holders = [name for name, log in self.named.items() if name == outcome or holds(log, outcome)]
            if len(holders) > 1:
                raise SettingError(f"{holders[0]}.columns", f"{outcome} are also in the {holders[1]} log; keep one")
            if not holders and (outcome == "clicks" or not self.impressions):
                main, role = ("impressions", "clicked") if outcome == "clicks" else ("clicks", "converted")
                raise SettingError(f"{main}.columns.{role}", f"missing; name this column or give a {outcome} log")
        return self


class Tables(Section):
    ads: Table | None = None
    """A row for each ad. It is also the catalogue that the ranker chooses from."""
    placements: Table | None = None
    """A row for each placement."""
    users: Table | None = None
    """A row for each user."""

    @property
    def named(self) -> dict[str, Table]:
        return {name: table for name, table in self if table is not None}


class Attribution(Section):
    click_window_days: PositiveFloat = 1
    """The longest time from an impression to its click."""
    conversion_window_days: PositiveFloat = 7
    """The longest time from a click to its conversion."""
    max_delay_days: PositiveInt = 21
    """How long after its window an event may still arrive and be joined."""
    media_sources: list[str] = []
    """How an attribution provider names this network. By default every source but `organic` is it."""
    conversion_event: str | None = None
    """The event that CVR predicts, where conversions name theirs. By default it is `install`."""
    completed_view_event: str = COMPLETED_VIEW
    """The event in the clicks log that is a video's completed view."""
    video_formats: list[str] = ["video"]
    """The ad formats whose outcome is a completed view and not a click."""
    value_events: list[str] = []
    """The events whose revenue counts. By default it is every event but the conversion."""
    value_window_days: PositiveFloat = 7
    """For how long after an install its revenue counts."""
    count_delay_days: tuple[NonNegativeFloat, NonNegativeFloat] = (3, 4)
    """The least and the most time from an install to its count. The default is Apple's, for a first postback."""

    def window_days(self, outcomes: str) -> float:
        """Within which `clicks`, `conversions` or `payments` count."""
        others = {"clicks": self.click_window_days, "payments": self.value_window_days}
        return others.get(outcomes, self.conversion_window_days)


def holds(log: Log, outcome: str) -> bool:
    """Whether the log's own rows say which of them led to `outcome`: clicks or conversions."""
    roles = ("clicked", "click_time", "completed") if outcome == "clicks" else ("converted", "conversion_time")
    return any(role in log.columns for role in roles)


def _check_roles(key: str, source: Source, valid: tuple[str, ...]) -> None:
    for role in source.columns:
        if role not in valid:
            raise SettingError(f"{key}.{role}", f"unknown role; {suggest(role, valid)}")


def _require(name: str, log: Log, *roles: str, why: str) -> None:
    for role in roles:
        if role not in log.columns:
            raise SettingError(f"{name}.columns.{role}", f"missing; {why}")
