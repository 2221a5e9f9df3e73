"""Hand-made events, put in the lake as ingest and the checks would leave them."""

from collections import defaultdict
from datetime import date, timedelta
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq

from installcast.attribution import attributed_streams, attribution_days, attribution_step
from installcast.features import feature_names, feature_steps, synthesis
from installcast.lake import Step
from installcast.schema.columns import EVENT_COLUMNS, stored_name
from installcast.schema.days import start_of
from installcast.schema.hashing import stable_hash

USER_LOG = {"time": "time", "user": "user"}
LOGS = {
    "impressions": {"path": "i.csv", "columns": {**USER_LOG, "impression_id": "id"}},
    "clicks": {"path": "c.csv", "columns": {"time": "time", "impression_id": "impression", "click_id": "id"}},
    "conversions": {"path": "v.csv", "columns": {"time": "time", "click_id": "click"}},
    "searches": {"path": "s.csv", "columns": {**USER_LOG, "query": "query", "monetized": "paid"}},
    "app_lists": {"path": "l.csv", "columns": {**USER_LOG, "app": "package"}},
    "app_activity": {"path": "a.csv", "columns": {**USER_LOG, "category": "genre", "platform": "os"}},
}
SETTINGS = {
    "logs": LOGS,
    "tables": {
        "ads": {"path": "ads/{day}.csv", "key": "ad", "columns": {"app": "app"}},
        "users": {"path": "users/{day}.csv", "key": "user"},
    },
    "features": {"demand": ["ad", "category"], "supply": ["Site Name"], "context": ["hour_of_day"]},
    "synthesized": {
        "ad_interests": {"text": ["text"]},
        "click_feedback": {"by": ["user", "Site Name", "category"]},
        "lookalikes": {"segments": "segments"},
    },
}
ADS = [
    {"ad": "chess", "app": "app.chess", "category": "games", "text": "Free puzzle battle"},
    {"ad": "tanks", "app": "app.tanks", "category": "games", "text": "Free battle puzzle"},
    {"ad": "trips", "app": "app.trips", "category": "travel", "text": "Free hôtel flight"},
    {"ad": "rooms", "app": "app.rooms", "category": "travel", "text": "Free flight hôtel"},
]
_TYPES = {"VARCHAR": pa.string(), "TIMESTAMP": pa.timestamp("us"), "BIGINT": pa.int64(), "DOUBLE": pa.float64()}


def day(number):
    return date(2026, 3, number)


def synthesized(**changes):
    return SETTINGS | {"synthesized": SETTINGS["synthesized"] | changes}


class History:
    """Events by the number of their day. Each happens at noon."""

    def __init__(self):
        self._rows = defaultdict(list)
        self.table("ads", 1, ADS)

    def table(self, name, number, rows):
        self._rows[name, day(number)] = [{stored_name(column): cell for column, cell in row.items()} for row in rows]

    def event(self, name, number, user=None, arrives=None, parent=None, **columns):
        rows = self._rows[name, day(arrives or number)]
        happened, event_id = start_of(day(number)) + timedelta(hours=12), f"{name}-{arrives or number}-{len(rows)}"
        row = {"event_id": event_id, "parent_id": parent, "event_time": happened, "serve_time": happened}
        row |= {"arrival_time": happened + timedelta(days=(arrives or number) - number)}
        row |= {"user_id": user, "user_key": user and stable_hash(user)}
        rows.append(row | {stored_name(column): cell for column, cell in columns.items()})
        return event_id

    def show(self, number, user, ad="chess", times=1, clicks=0, installs=0, site="news", arrives=None, reported=None):
        for position in range(times):
            shown = self.event("impressions", number, user, arrives, ad=ad, site_name=site)
            if position < clicks:
                click = self.event("clicks", number, arrives=arrives, parent=shown)
                if position < installs:
                    self.event("conversions", number, arrives=reported or arrives, parent=click)

    def list_apps(self, number, user, apps, arrives=None):
        for app in apps:
            self.event("app_lists", number, user, arrives, package=app)

    def admit(self, project):
        for (name, arrival), rows in self._rows.items():
            build = lambda output, rows=rows: _write(rows, output)  # noqa: E731
            project.lake.ensure(Step(f"admitted/{name}", arrival.isoformat(), build, settings={"rows": rows}))
        for name in attributed_streams(project.settings):
            for arrival in attribution_days(project, name):
                project.lake.ensure(attribution_step(project, name, arrival))

    def build(self, project, *names):
        """Admit the events and make the features; returns the steps that were not fresh."""
        self.admit(project)
        built = []
        for name in names or feature_names(project.settings):
            for step in chain.from_iterable(feature_steps(project, name)):
                if not project.lake.fresh(step):
                    built.append(step)
                    project.lake.ensure(step)
        return built


def served(project, number):
    """What a row served on that day would get: {field: {key: value}}, without empty values."""
    whole = synthesis(project)
    names = {field.column: field.name for field in whole.fields}
    values = {}
    for lookup in whole.lookups:
        if manifest := lookup.manifest(project.lake, day(number)):
            table = pq.read_table(project.lake.paths([manifest], lookup.table)).to_pydict()
            assert len(set(table[lookup.key]) - {None}) == len(table[lookup.key])
            for column in lookup.columns:
                cells = zip(table[lookup.key], table[column], strict=True)
                values[names[column]] = {key: cell for key, cell in cells if cell is not None}
    return values


def _write(rows, output):
    columns = dict.fromkeys(column for row in rows for column in row)
    schema = pa.schema([(column, _TYPES[EVENT_COLUMNS.get(column, "VARCHAR")]) for column in columns])
    pq.write_table(pa.Table.from_pylist(rows, schema), output.path("events"))
    times = [row["event_time"].isoformat() for row in rows if "event_time" in row]
    headers = {column: column.removeprefix("c_") for column in columns if column.startswith("c_")}
    output.facts |= {"rows": len(rows), "first_time": min(times, default=None), "columns": headers}
