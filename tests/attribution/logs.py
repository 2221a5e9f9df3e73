"""Small logs written as real files, taken through ingest and attribution. The checks are skipped: all is admitted."""

import csv
import io
from datetime import date, datetime, timedelta

import pyarrow.parquet as pq

from installcast.attribution import arrivals
from installcast.ingest import event_names, event_steps, file_steps
from installcast.lake import Step
from installcast.planner import attribution_steps, build

START = datetime.fromisoformat("2026-03-01")
TIMES = {"time": "time", "arrival_time": "arrived"}
IMPRESSIONS = {"path": "impressions.csv", "columns": {**TIMES, "impression_id": "id", "user": "user"}}
CLICKS = {"path": "clicks.csv", "columns": {**TIMES, "click_id": "id", "impression_id": "parent"}}
CONVERSIONS = {"path": "conversions.csv", "columns": {**TIMES, "conversion_id": "id", "click_id": "parent"}}
THREE_LOGS = {"impressions": IMPRESSIONS, "clicks": CLICKS, "conversions": CONVERSIONS}


def at(day, hours=12, seconds=0):
    """A time on that day of March."""
    return START + timedelta(days=day - 1, hours=hours, seconds=seconds)


def march(day):
    return date(2026, 3, day)


def event(name, time, parent=None, arrived=None, **columns):
    return {"id": name, "parent": parent, "time": time, "arrived": arrived or time, "user": "ann", "ad": "a", **columns}


def with_roles(log, **roles):
    """The log with more roles, less those given as None."""
    return log | {"columns": {role: column for role, column in (log["columns"] | roles).items() if column}}


def load(make_project, logs, rows, **settings):
    """`rows` holds each log's events by its name."""
    files = {logs[name]["path"]: _as_csv(events) for name, events in rows.items()}
    project = make_project({"logs": logs, "features": {"demand": ["ad"]}} | settings, files)
    for source in project.settings.sources:
        build(project, [file_steps(project, source)])
    for name in event_names(project.settings):
        for events in build(project, [event_steps(project, name)]):
            project.lake.ensure(Step(f"admitted/{name}", events.key, _admitting(events), [events]))
    build(project, attribution_steps(project))
    return project


def attributed(project, name):
    """The stream's joined events, each with the `day` under which it is stored."""
    return [
        row | {"day": manifest.day}
        for manifest in arrivals(project, name, date(2026, 2, 1), date(2026, 5, 1))
        for path in project.lake.paths([manifest], "events")
        for row in pq.read_table(path, partitioning=None).to_pylist()
    ]


def joins(project, name):
    """Sorted triples of the event, the example that it is credited to, and the day of March on which that is known."""
    return sorted((row["event_id"], row["example_id"], row["day"].day) for row in attributed(project, name))


def _admitting(events):
    def admit(output):
        output.files, output.facts = dict(events.files), events.facts | {"blocked": False}
        output.digest = events.digest

    return admit


def _as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, dict.fromkeys(column for row in rows for column in row))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
