"""Which events are a task's examples and outcomes as of a day, and how complete each label is."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from installcast.attribution import AppLags, LagCurve, admitted_kind, arrival_days, arrivals, has_events
from installcast.config import Settings
from installcast.lake import ADMITTED, Manifest, Project
from installcast.schema.days import SECONDS_PER_DAY, days_between, epoch_seconds, shift
from installcast.schema.roles import STREAMS, Task


@dataclass(frozen=True)
class LabelSources:
    examples: Sequence[Manifest]
    outcomes: Sequence[Manifest]
    gaps: tuple[date, ...]  # days whose outcomes are blocked or have not come
    final: bool
    window_days: float
    lag_column: str | None = None  # its values, apps or campaigns, may each have a lag curve


class Maturity(BaseModel, frozen=True):
    """What is known of the labels at `now`. Times are seconds since the epoch."""

    now: float
    final: bool
    window_days: float
    gaps: tuple[date, ...]
    lag: LagCurve
    app_lags: AppLags | None = Field(None, exclude_if=lambda value: value is None)  # where apps differ

    @property
    def mature_until(self) -> float:
        instant = self.lag.shares[0] == 1
        return np.inf if self.final or instant else self.now - self.window_days * SECONDS_PER_DAY

    def reported_by(self, ages: NDArray[Any], apps: pa.Array | pa.ChunkedArray | None = None) -> NDArray[np.float64]:
        """The share of eventual outcomes that have been reported at each age."""
        if self.app_lags is None or apps is None:
            return self.lag.reported_by(ages)
        return self.app_lags.reported_by(ages, apps, self.lag)

    def completeness(self, times: NDArray[Any], apps: pa.Array | pa.ChunkedArray | None = None) -> NDArray[np.float64]:
        """For events at `times`, the chance that an eventual outcome is among those seen.

        `apps` are the events' values of the `lag_column`. Without them the overall curve serves.
        """
        reported_by = partial(self.reported_by, apps=apps)
        seen = np.ones(len(times)) if self.final else reported_by(np.maximum(self.now - times, 0))
        for day in self.gaps:
            start = epoch_seconds(day) - 1e-6
            end = start + SECONDS_PER_DAY if self.final else min(start + SECONDS_PER_DAY, max(self.now, start))
            seen -= reported_by(end - times) - reported_by(start - times)
        return seen


def lag_column(settings: Settings) -> str | None:
    """The column whose values may differ in how long their installs take: the app's, or else the campaign's."""
    if "cvr" not in settings.tasks or _are_final(settings, "cvr"):
        return None
    return settings.role_column("app") or settings.role_column("campaign")


def label_sources(project: Project, task: Task, day: date, days: int | None = None) -> LabelSources:
    """The examples of `days` days up to `day`, by default the training window, and their outcomes."""
    settings, rules = project.settings, project.settings.attribution
    examples, outcomes = STREAMS[task]
    final = _are_final(settings, task)
    window_days = rules.window_days(outcomes)
    first, last = shift(day, 1 - (days or settings.training.window_days)), day
    # Outcomes from after `day` count where the log calls them final, or no later examples mark `day` as the past.
    if final or day >= max(arrival_days(project, settings.main_name), default=day):
        horizon = shift(day, window_days + rules.max_delay_days)
        last = max([day, *(later for later in project.lake.days(admitted_kind(outcomes)) if later <= horizon)])
    usable = list(filter(has_events, arrivals(project, examples, first, day)))
    first = usable[0].day if usable else day
    gaps = _gaps(project, "conversions" if outcomes == "payments" else outcomes, first, last)
    column = lag_column(settings) if task == "cvr" else None
    return LabelSources(usable, arrivals(project, outcomes, first, last), gaps, final, window_days, column)


def _are_final(settings: Settings, task: Task) -> bool:
    return any(settings.logs.named[log].labels_final for name in STREAMS[task] if (log := settings.log_of(name)))


def _gaps(project: Project, outcomes: str, first: date, last: date) -> tuple[date, ...]:
    log = project.settings.logs.named.get(outcomes)
    if log is None:  # outcomes that stand in their example's row are there whenever it is
        return ()
    admitted = {manifest.day: manifest for manifest in project.lake.between(ADMITTED.path(outcomes), first, last)}

    def is_gap(day: date) -> bool:
        if day in admitted:
            return ADMITTED.result(admitted[day]).blocked
        # In a file of many days, a quiet day has no partition; only past its end is something yet to come.
        return not log.labels_final and (log.by_day or day > max(admitted, default=date.min))

    return tuple(filter(is_gap, days_between(first, last)))
