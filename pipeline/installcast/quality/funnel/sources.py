"""What a day's funnel reads. It is taken before admission, so that it can decide the admission."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from installcast.attribution import ConversionRules, lookup_inputs
from installcast.lake import EVENTS, Manifest, Params, Project
from installcast.lake.events import Events
from installcast.model import Lookup
from installcast.quality.checked_rows import joined_tables
from installcast.quality.column_roles import SourceColumns
from installcast.schema.days import shift


class FunnelParams(Params, frozen=True):
    rules: ConversionRules
    main: SourceColumns
    user_columns: list[str]  # of the conversions
    tables: list[Lookup]


@dataclass(frozen=True)
class FunnelSources:
    day: date
    params: FunnelParams
    conversions: Sequence[Manifest]  # the earlier days tell which clicks have earned their conversion already
    clicks: Sequence[Manifest]  # beyond the window too, to tell a late conversion from one that names no click
    impressions: Sequence[Manifest]
    tables: Sequence[Manifest]

    @property
    def rules(self) -> ConversionRules:
        return self.params.rules

    @property
    def manifests(self) -> list[Manifest]:
        return [*self.conversions, *self.clicks, *self.impressions, *self.tables]

    @property
    def today(self) -> Events:
        return next((EVENTS.result(each) for each in self.conversions if each.day == self.day), Events())


def funnel_sources(project: Project, day: date) -> FunnelSources:
    settings, lake, rules = project.settings, project.lake, ConversionRules.of(project.settings)
    window, log = math.ceil(rules.window_days), settings.logs.conversions
    # Segments need the impressions behind two days of clicks. Matching needs them only for their users.
    shown_since = shift(day, -math.ceil(settings.attribution.click_window_days) - (window if rules.by_user else 1))
    params = FunnelParams(
        rules=rules,
        main=SourceColumns.of(settings, settings.main_name),
        user_columns=log.stored_columns("user") if log else [],
        tables=joined_tables(project, settings.main_name, day) if log else [],
    )
    return FunnelSources(
        day,
        params,
        conversions=lake.between(EVENTS.path("conversions"), shift(day, -window), day),
        clicks=lake.between(EVENTS.path("clicks"), shift(day, -window - settings.attribution.max_delay_days), day),
        impressions=lake.between(EVENTS.path("impressions"), shown_since, day) if log else [],
        tables=lookup_inputs(lake, params.tables, day, day),
    )
