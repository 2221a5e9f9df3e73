"""Matching the newest conversions to their clicks in a scratch workspace, so that `check` can show their funnel."""

import math
from dataclasses import replace
from datetime import date

from installcast.ingest import event_names, event_steps, file_steps, whole_files
from installcast.lake import EVENTS, Lake, Project
from installcast.lake.storage import Storage
from installcast.planner import build
from installcast.quality import Funnel
from installcast.quality.funnel.counting import count_funnel
from installcast.quality.funnel.sources import funnel_sources
from installcast.schema.days import shift

MAX_MEGABYTES = 100


def preview_funnel(project: Project) -> tuple[Funnel, date] | None:
    """The newest day of a conversions log, and its funnel. None where one day's files are too large to try."""
    settings = project.settings
    sources = [
        name for name in settings.sources if name in ("impressions", "clicks", "conversions", *settings.tables.named)
    ]
    logs = [file for name in sources if name in settings.logs.named for file in whole_files(settings, name)]
    last = max((file.day for file in logs if file.day), default=None)
    window = math.ceil(settings.attribution.conversion_window_days)
    days = {shift(last, -age) for age in range(window + 1)} if last else set()
    while sum(file.size for file in logs if file.day is None or file.day in days) > MAX_MEGABYTES * 10**6:
        if len(days) <= 1:
            return None
        days.remove(min(days))
    with project.lake.storage.scratch() as scratch:
        trial = replace(project, lake=Lake(Storage(scratch)))
        for name in sources:
            copies = sorted(file.day for file in whole_files(settings, name) if file.day)[-1:]
            build(trial, [file_steps(trial, name, copies if name in settings.tables.named else days)])
        build(trial, (event_steps(trial, name) for source in sources for name in event_names(settings, source)))
        # Late conversions outlast a log, and a day with no clicks has no segments.
        conversions, clicks = (trial.lake.days(EVENTS.path(name)) for name in ("conversions", "clicks"))
        day = max(set(conversions) & set(clicks) or conversions, default=None)
        with trial.duckdb() as engine:
            return (count_funnel(trial, engine, funnel_sources(trial, day)), day) if day else None
