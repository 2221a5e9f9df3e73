"""The window's served ads with their outcomes and spend, and exact sums over them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from installcast.attribution import event_view, first_event_day, join_lookups, lookup_inputs, table_lookups
from installcast.datasets.building import measure_maturity
from installcast.datasets.labels import LabelSources, Maturity, label_sources, lag_column
from installcast.lake import ADMITTED, Manifest, Project, Runtime
from installcast.lake.engine import Engine
from installcast.model import Lookup
from installcast.schema.days import shift
from installcast.schema.roles import GLOBAL, Task

_ROLES = ("vertical", "campaign", "bucket", "target_cpi")
_NO_TEXT = "CAST(NULL AS VARCHAR)"
_PARTS_OF_A_CLICK = 1_000_000
# Sums of decimals, unlike those of floats, do not depend on the order of rows.
_EXACT = "DECIMAL(28, 9)"
_SUMS = {
    "impressions": "impressions",
    "clicks": "clicks",
    "installs": "installs",
    "matured_clicks": "matured_clicks",
    "spend": "spend",
    "targeted_spend": "CASE WHEN target_cpi > 0 THEN spend END",
    "installs_due": f"CASE WHEN target_cpi > 0 THEN TRY_CAST(CAST(spend AS DOUBLE) / target_cpi AS {_EXACT}) END",
}


@dataclass(frozen=True)
class Window:
    """What is read for the days up to `day`."""

    day: date
    sources: Mapping[Task, LabelSources]
    columns: Mapping[str, str | None]  # by role, and under `lag` any `lag_column`
    lookups: Sequence[Lookup]

    @property
    def served(self) -> Sequence[Manifest]:
        """The main log's days, less those whose clicks have not come, which would look as if nobody had clicked."""
        if "ctr" not in self.sources:
            return self.sources["cvr"].examples
        return [manifest for manifest in self.sources["ctr"].examples if manifest.day not in self.sources["ctr"].gaps]

    def inputs(self, project: Project) -> list[Manifest]:
        events = [manifest for each in self.sources.values() for manifest in (*each.examples, *each.outcomes)]
        first = self.served[0].day if self.served else self.day
        earliest = shift(first, -project.settings.attribution.max_delay_days)
        first_served = max(shift(first_event_day(self.served, first), -1), earliest)
        return [*events, *lookup_inputs(project.lake, self.lookups, first_served, self.day)]


def traffic_window(project: Project, day: date) -> Window:
    settings, chosen = project.settings, project.settings.experiments
    first_stored = project.lake.days(ADMITTED.path(settings.main_name))[0]
    days = max(chosen.window_days, (day - max(chosen.start or day, first_stored)).days + 1)
    columns = {role: settings.role_column(role) for role in _ROLES}
    sources = {task: label_sources(project, task, day, days) for task in settings.rate_tasks}
    if column := lag_column(settings):
        columns["lag"] = column
    return Window(day, sources, columns, table_lookups(project, filter(None, columns.values())))


def define_traffic(runtime: Runtime, engine: Engine, window: Window, scratch: Path) -> Maturity | None:
    """Define `all_traffic`, with a row for each row of the main log. Returns what is known of any installs."""
    looked_up = {column for lookup in window.lookups for column in lookup.columns}
    own = [column for column in window.columns.values() if column and column not in looked_up]
    keys = [lookup.on for lookup in window.lookups if lookup.on.startswith("c_") and lookup.on not in looked_up]
    event_view(runtime, engine, "served_events", window.served, [*own, *keys])
    join_lookups(runtime, engine, "served_events", window.lookups, "served")
    of_impressions = "ctr" in window.sources
    clicks = window.sources["ctr"].outcomes if of_impressions else window.served
    event_view(runtime, engine, "parents", clicks)
    # A repeated click is no second outcome, but what was charged for it was spent.
    event_view(runtime, engine, "charged", clicks if of_impressions else [], tables=("events", "repeats"))
    event_view(runtime, engine, "outcomes", window.sources["cvr"].outcomes if "cvr" in window.sources else [])
    maturity = measure_maturity(engine, window.sources["cvr"], "served") if "cvr" in window.sources else None

    role = {name: f"served.{column}" if column else _NO_TEXT for name, column in window.columns.items()}
    app = role["lag"] if maturity and maturity.app_lags else _NO_TEXT
    engine.load("matured", _matured_shares(engine, maturity, app))
    engine.write(
        f"""SELECT COALESCE({role["vertical"]}, '{GLOBAL}') AS vertical, {role["campaign"]} AS campaign,
                {role["bucket"]} AS bucket, TRY_CAST({role["target_cpi"]} AS DOUBLE) AS target_cpi,
                served.user_key, served.row_key, served.serve_time, {int(of_impressions)} AS impressions,
                CASE WHEN parents.example_id IS NULL THEN 0 ELSE 1 END AS clicks,
                CASE WHEN installed.example_id IS NULL THEN 0 ELSE 1 END AS installs,
                COALESCE(matured.matured_clicks, 0) AS matured_clicks,
                COALESCE(TRY_CAST(served.spend AS {_EXACT}), 0) + COALESCE(charges.spend, 0) AS spend
            FROM served LEFT JOIN parents ON parents.example_id = served.example_id
            LEFT JOIN matured ON matured.click_minute = {_minute("parents.event_time")}
                AND matured.app IS NOT DISTINCT FROM {app}
            LEFT JOIN (SELECT DISTINCT example_id FROM outcomes) AS installed
                ON installed.example_id = served.example_id
            LEFT JOIN (
                SELECT example_id, CAST(SUM(TRY_CAST(spend AS {_EXACT})) AS {_EXACT}) AS spend
                FROM charged GROUP BY example_id) AS charges ON charges.example_id = served.example_id""",
        scratch / "traffic.parquet",
    )
    engine.view("all_traffic", [scratch / "traffic.parquet"], {})
    return maturity


def sum_by(engine: Engine, view: str, keys: Sequence[str]) -> pd.DataFrame:
    """Cells: sums of a view of traffic, in the order of their keys.

    `matured_clicks` counts each click by the chance that its install, if any, has been reported. `installs_due` is what
    the `targeted_spend` would buy at its target CPI.
    """
    sums = ", ".join(f"CAST(COALESCE(SUM({sql}), 0) AS DOUBLE) AS {name}" for name, sql in _SUMS.items())
    by = ", ".join(keys)
    cells: pd.DataFrame = engine.query(f"SELECT {by}, {sums} FROM {view} GROUP BY {by} ORDER BY {by}").to_pandas()
    return cells.assign(matured_clicks=cells["matured_clicks"] / _PARTS_OF_A_CLICK)


def _minute(column: str) -> str:
    return f"CAST(FLOOR(EPOCH({column}) / 60) AS BIGINT)"


def _matured_shares(engine: Engine, maturity: Maturity | None, app: str) -> pa.Table:
    """For each minute and `app`, which is SQL, with clicks: the parts of a click that have matured."""
    clicks = engine.query(
        f"""SELECT DISTINCT {_minute("parents.event_time")} AS click_minute, {app} AS app
            FROM served JOIN parents ON parents.example_id = served.example_id"""
    )
    times = clicks["click_minute"].to_numpy() * 60.0
    seen = maturity.completeness(times, clicks["app"]).clip(0, 1) if maturity else np.ones(len(times))
    return clicks.append_column("matured_clicks", pa.array((seen * _PARTS_OF_A_CLICK).round().astype(np.int64)))
