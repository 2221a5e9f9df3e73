"""Small logs with a known shape, and the order in which the quality steps run."""

import csv
import io
from datetime import date, timedelta

from installcast.ingest import event_days, event_names, event_steps, file_steps
from installcast.quality import admission_step, check_step, day_results, history_step

START = date(2026, 3, 2)


def day(number):
    return START + timedelta(days=number)


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0].keys())
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def impressions(number, rows=1200, click_every=5, hours=range(24), **overwritten):
    """A day of impressions. A keyword replaces a column by a function of the row's number, or drops it if None."""
    columns = {
        "id": lambda row: f"{number}-{row}",
        "time": lambda row: f"{day(number)} {hours[row * len(hours) // rows]:02d}:{row % 60:02d}:00",
        "user": lambda row: f"u{row % 499}",
        "Partner Name": lambda row: ("mail", "news", "sports")[row % 3],
        "ad": lambda row: f"{row % 8:03d}",
        "os": lambda row: ("ios", "android")[row % 2],
        "clicked": lambda row: int(bool(click_every) and row % click_every == 0),
    } | overwritten
    return [{name: cell(row) for name, cell in columns.items() if cell} for row in range(rows)]


def in_row_settings(**sections):
    roles = {"impression_id": "id", "time": "time", "user": "user", "vertical": "Partner Name", "clicked": "clicked"}
    logs = {"impressions": {"path": "impressions/{day}.csv", "columns": roles}}
    return {"logs": logs, "features": {"demand": ["ad"], "user": ["os"]}} | sections


def day_files(log, days):
    return {f"{log}/{day(number)}.csv": as_csv(rows) for number, rows in enumerate(days) if rows}


def ingest(project):
    for source in project.settings.sources:
        for step in file_steps(project, source):
            project.lake.ensure(step)
    for name in event_names(project.settings):
        for step in event_steps(project, name):
            project.lake.ensure(step)


def review(project, backwards=False):
    """Ingest, check and admit everything. Returns the admitted manifests by name and day."""
    ingest(project)
    work = [(name, each) for name in event_names(project.settings) for each in event_days(project, name)]
    own = [*project.settings.sources]
    for make, names in ((check_step, own), (history_step, [*own, "conversions"]), (admission_step, None)):
        pairs = [(name, each) for name, each in work if names is None or name in names]
        built = {pair: project.lake.ensure(make(project, *pair)) for pair in (pairs[::-1] if backwards else pairs)}
    return built


def failures(project, when):
    """The failed results of a day, by `source/check:column`."""
    reports = day_results(project, when)
    return {f"{report.name}/{each.key}": each for report in reports for each in report.results if not each.passed}
