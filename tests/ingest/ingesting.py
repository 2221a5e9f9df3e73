"""Small logs, and reading back what ingest made of them."""

import io
import subprocess
import sys
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq

from installcast.ingest import check_sources, event_names, event_steps, file_steps

HEADER = "id,time,user,ad,price,clicked"
ROWS = [
    "a,2026-03-02 08:00:00,u1,007,1.5,1",
    "b,2026-03-02 09:30:00,u2,NA,20,0",
    "c,2026-03-02 23:59:59,,café,0.25,0",
]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"
CLEAN_EVENTS = [
    ("a", datetime.fromisoformat("2026-03-02 08:00:00"), "u1", "007", "1.5"),
    ("b", datetime.fromisoformat("2026-03-02 09:30:00"), "u2", "NA", "20"),
    ("c", datetime.fromisoformat("2026-03-02 23:59:59"), None, "café", "0.25"),
]


def settings(path="log.csv", **options):
    roles = {"impression_id": "id", "time": "time", "user": "user", "clicked": "clicked"}
    return {
        "logs": {"impressions": {"path": path, "columns": roles, **options}},
        "features": {"demand": ["ad", "price"], "numeric": ["price"]},
    }


def log(*rows):
    return "\n".join([HEADER, *rows]) + "\n"


def row(id="a", time="2026-03-02 08:00:00", user="u1", ad="007", price="1", clicked="0"):
    return f"{id},{time},{user},{ad},{price},{clicked}"


def parquet(**columns):
    content = io.BytesIO()
    pq.write_table(pa.table(columns), content)
    return content.getvalue()


def ingest(project):
    """Read every file, and return each stream's day manifests."""
    check_sources(project)
    for source in project.settings.sources:
        for step in file_steps(project, source):
            project.lake.ensure(step)
    return {
        name: {step.key: project.lake.ensure(step) for step in event_steps(project, name)}
        for name in event_names(project.settings)
    }


def stored(project, manifests, *columns, table="events"):
    """The sorted values of one column, or tuples of several."""
    rows = [row for path in project.lake.paths(manifests, table) for row in pq.read_table(path).to_pylist()]
    found = sorted((tuple(row.get(column) for column in columns) for row in rows), key=lambda row: row[0] or "")
    return found if len(columns) > 1 else [value for (value,) in found]


def events(project, *columns, stream="impressions"):
    return stored(project, ingest(project)[stream].values(), *columns)


def installcast(*arguments, **options):
    command = [sys.executable, "-m", "installcast", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)
