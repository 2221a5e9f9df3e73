"""What a day's funnel reads. It is taken before admission, so that it can decide the admission."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from installcast.attribution import ConversionRules
from installcast.lake import Lake, Manifest, Project
from installcast.quality.rows import joined_tables
from installcast.schema.days import shift


@dataclass(frozen=True)
class FunnelSources:
    day: date
    rules: ConversionRules
    conversions: Sequence[Manifest]  # the earlier days tell which clicks have earned their conversion already
    clicks: Sequence[Manifest]  # beyond the window too, to tell a late conversion from one that names no click
    impressions: Sequence[Manifest]
    tables: Mapping[str, Manifest]

    @property
    def manifests(self) -> list[Manifest]:
        return [*self.conversions, *self.clicks, *self.impressions, *self.tables.values()]

    @property
    def today(self) -> Manifest | None:
        return next((manifest for manifest in self.conversions if manifest.day == self.day), None)


def funnel_sources(project: Project, lake: Lake, day: date) -> FunnelSources:
    settings, rules = project.settings, ConversionRules.of(project.settings)
    window = math.ceil(rules.window_days)
    # Segments need the impressions behind two days of clicks. Matching needs them only for their users.
    shown_since = shift(day, -math.ceil(settings.attribution.click_window_days) - (window if rules.by_user else 1))
    return FunnelSources(
        day,
        rules,
        conversions=lake.between("events/conversions", shift(day, -window), day),
        clicks=lake.between("events/clicks", shift(day, -window - settings.attribution.max_delay_days), day),
        impressions=[] if rules.in_row else lake.between("events/impressions", shown_since, day),
        tables={} if rules.in_row else joined_tables(project, settings.main_name, day),
    )
