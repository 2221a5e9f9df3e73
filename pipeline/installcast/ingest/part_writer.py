"""Writing a staged file as parts: one for each stream and day, in-row outcomes included.

A day's step writes a Parquet file again if it holds a repeated id. So a large part has a second, small file for the
rows that may be repeats.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import pyarrow.parquet as pq

from installcast.ingest import quarantine, values
from installcast.ingest.artifact import PartSummary
from installcast.ingest.formats import BadRow, FileFault
from installcast.ingest.staging import OUTCOMES, USABLE, Staging, select_list
from installcast.lake import Output
from installcast.lake.engine import DuckDB
from installcast.schema.columns import sql_text
from installcast.schema.days import day_key, shift
from installcast.schema.hashing import fingerprint

MAX_DAYS_IN_FILE = 400
MIN_HASHES = 16

_STRAY_DAYS = 31
FEWEST_ROWS_SPLIT = 10_000
_FROM_POSITION = ("event_id", "row_key", "parent_id")


def set_stray_days_aside(engine: DuckDB, shown: str) -> None:
    """Fault the few rows that lie far from the rest of their file. One in the future would pass for the newest day."""
    found = engine.rows(f"SELECT day, count(*) AS total FROM staged WHERE {USABLE} GROUP BY day ORDER BY day")
    if not found:
        return
    days = [row["day"] for row in found]
    running = np.cumsum([row["total"] for row in found])
    early, middle, late = (days[int(np.searchsorted(running, share * running[-1]))] for share in (0.01, 0.5, 0.99))
    first = max(shift(early, -_STRAY_DAYS), shift(middle, -MAX_DAYS_IN_FILE))
    last = min(shift(late, _STRAY_DAYS), shift(middle, MAX_DAYS_IN_FILE))
    if len(spanned := [day for day in days if min(first, early) <= day <= max(last, late)]) > MAX_DAYS_IN_FILE:
        cause = f"its times run from {spanned[0]} to {spanned[-1]}, past the limit of {MAX_DAYS_IN_FILE} days in a file"
        raise FileFault(shown, f"{cause}; split it, or check `time_format`")
    engine.connection.execute(
        "UPDATE staged SET day = NULL, reason = coalesce(reason, 'its day, ' || day || ', is far from the other rows')"
        f" WHERE day NOT BETWEEN DATE '{first}' AND DATE '{last}'"
    )


@dataclass
class PartWriter:
    engine: DuckDB
    staging: Staging
    output: Output
    id_prefix: str  # tells this file's made-up ids from those of the source's other files
    parts: dict[str, dict[str, PartSummary]] = field(default_factory=lambda: defaultdict(dict))  # by stream and day

    def write_events(self) -> None:
        name = self.staging.layout.name
        days = self.engine.rows(
            "SELECT day, min(rowid) AS start, count(*) AS total, count_if(NOT wanted)::BIGINT AS other_kinds,"
            f" bool_or(own_id IS NULL AND {USABLE}) AS ids_missing"
            f" FROM staged GROUP BY day HAVING bool_or({USABLE}) ORDER BY day"
        )
        for found in days:
            day = found["day"]
            # Counted from the day's first row, so that a row added to one day leaves the ids of later days alone.
            columns = self.staging.events(f"{self.id_prefix}{day:%y%m%d}-", f"(rowid - {found['start']})")
            if found["ids_missing"] and self.staging.layout.own_id:
                columns["id_missing"] = "own_id IS NULL"
            rows = f"staged WHERE day = DATE '{day}' AND {USABLE}"
            apart = self._possible_repeats(rows) if found["total"] >= FEWEST_ROWS_SPLIT else None
            self._write(name, day, columns, rows, apart).other_kinds = found["other_kinds"]
            self._collect_outcomes(columns, rows)
        if days and self.staging.outcomes():
            self._write_outcomes()

    def write_quarantine(self, rows: list[BadRow], file_name: str) -> None:
        by_day = defaultdict(list)
        for row in rows:
            by_day[row.day].append(row)
        for day, bad in by_day.items():
            assert day is not None
            path = self.output.path(f"quarantine/{day_key(day)}", f"quarantine-{day_key(day)}.parquet")
            pq.write_table(quarantine.as_table(bad, file_name), path)
            part = self.parts[self.staging.layout.name].setdefault(day_key(day), PartSummary())
            part.quarantined, part.first_bad_row = len(bad), str(bad[0])

    def _possible_repeats(self, rows: str) -> str | None:
        """SQL for whether a row's id comes twice, or could have come on an earlier day, if that is true of a few."""
        if not (self.staging.layout.log and self.staging.layout.own_id):
            return None
        self.engine.connection.execute(
            "ALTER TABLE staged ADD COLUMN IF NOT EXISTS may_repeat BOOLEAN;"
            f"UPDATE staged SET may_repeat = TRUE WHERE rowid IN (SELECT rowid FROM {rows} AND own_id IN ("
            f" SELECT own_id FROM {rows} GROUP BY own_id HAVING count(*) > 1 OR min(time) < any_value(day)))"
        )
        share = self.engine.rows(f"SELECT count(may_repeat) / count(*) AS share FROM {rows}")[0]["share"]
        return "may_repeat" if 0 < share < 0.5 else None

    def _write(
        self, stream: str, day: date, columns: Mapping[str, str], rows: str, apart: str | None = None
    ) -> PartSummary:
        query, count = f"SELECT {select_list(columns)} FROM {rows}", 0
        files = {"": f" AND {apart} IS NULL", "-may-repeat": f" AND {apart}"} if apart else {"": ""}
        for suffix, condition in files.items():
            path = self.output.path(f"{stream}/{day_key(day)}", f"{stream}-{day_key(day)}{suffix}.parquet")
            count += self.engine.write(query + condition, path)
        # DuckDB's own hash serves here, where a change in it would cost no more than a rebuild.
        content = ", ".join(column for column in columns if column not in (*_FROM_POSITION, "user_key"))
        ids = "".join(f", {column}" for column in ("event_id", "parent_id") if column in columns)
        time = "event_time" if "event_time" in columns else "NULL"
        found = self.engine.rows(
            f"SELECT sum(hash(hash({content}){ids}))::VARCHAR AS total,"
            f" min(hash({content}), {MIN_HASHES}) AS min_hashes, min({time}) AS first_time,"
            f" max({time}) AS last_time FROM ({query})"
        )[0]
        part = self.parts[stream][day_key(day)] = PartSummary(
            rows=count,
            digest=fingerprint([list(columns), count, found["total"]]),
            **{end: found[end] and found[end].isoformat() for end in ("first_time", "last_time")},
            min_hashes=found["min_hashes"],
        )
        return part

    def _collect_outcomes(self, parent: Mapping[str, str], rows: str) -> None:
        completed_view = self.staging.layout.settings.attribution.completed_view_event
        for label, (happened, time) in self.staging.outcomes().items():
            # A clock that is off does not undo an outcome, so one timed before its parent moves up to it.
            columns = {
                "stream": sql_text(OUTCOMES[label][0]),
                "event_id": parent["event_id"] + (" || '/completed'" if label == "completed" else ""),
                "parent_id": parent["event_id"],
                "event_name": sql_text(completed_view) if label == "completed" else "NULL::VARCHAR",
                "event_time": f"greatest({time}, time)",
                "arrival_time": f"greatest({time}, {parent['arrival_time']})"
                if time != "time"
                else parent["arrival_time"],
                "user_id": parent.get("user_id", "NULL::VARCHAR"),
                "early": f"{time} < time",
            }
            query = f"SELECT {select_list(columns)} FROM {rows} AND {happened}"
            self.engine.connection.execute(
                f"CREATE TEMP TABLE IF NOT EXISTS outcomes AS {query} LIMIT 0; INSERT INTO outcomes {query}"
            )

    def _write_outcomes(self) -> None:
        columns = {
            **{name: name for name in ("event_id", "parent_id", "event_name", "event_time", "arrival_time", "user_id")},
            "serve_time": "event_time",
            "row_key": values.stable_hash("event_id"),
            "user_key": values.stable_hash("user_id"),
        }
        for found in self.engine.rows(
            "SELECT stream, arrival_time::DATE AS day, count_if(early)::BIGINT AS early"
            " FROM outcomes GROUP BY ALL ORDER BY ALL"
        ):
            rows = f"outcomes WHERE stream = '{found['stream']}' AND arrival_time::DATE = DATE '{found['day']}'"
            self._write(found["stream"], found["day"], columns, rows).before_parent = found["early"]
