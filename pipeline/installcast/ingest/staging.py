"""One pass over a file, into the table `staged`: its rows in order, with times, labels and numbers read.

Besides the user's columns, `staged` has `day`, `wanted` (the row is of the kind that `where` asks for), `reason` (why
it cannot be used, or NULL), and a column for each id, time and label, named by its role. `rowid` counts the data rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property

from installcast.ingest import values
from installcast.ingest.formats import FileFault, Reader
from installcast.ingest.layout import Layout
from installcast.ingest.times import TimeReader, plausible
from installcast.lake.engine import DuckDB
from installcast.schema.columns import sql_text, stored_name
from installcast.schema.days import UNDATED
from installcast.schema.errors import InputError
from installcast.schema.ids import canonical_id_sql, first_user_sql, placeholder_ids
from installcast.schema.roles import ID_ROLES, TIME_ROLES

# Each label, with the stream that its events join and the role that says when they happened.
OUTCOMES = {
    "clicked": ("clicks", "click_time"),
    "completed": ("clicks", None),
    "converted": ("conversions", "conversion_time"),
}
MAX_OUTCOME_DELAY_DAYS = 366
USABLE = "wanted AND reason IS NULL"

_OUTCOME_TIMES = ("click_time", "conversion_time")
_AD_EVENTS = ("impressions", "clicks", "conversions")
_MAIN_LABEL = {"impressions": "clicked", "clicks": "converted"}


@dataclass(frozen=True)
class Staging:
    layout: Layout
    file: Reader
    roles: Mapping[str, str]  # role: stored name, for the roles to read
    day: date | None = None  # of rows that have no time
    where: bool = True

    @cached_property
    def user_columns(self) -> list[str]:
        return [column for column in self.file.headers if column not in self.layout.consumed]

    def load(self, engine: DuckDB, limit: int | None = None) -> None:
        log = self.layout.log
        clock = TimeReader(log.time_format, log.time_zone) if log else TimeReader()
        clock = clock.for_file(engine, self.file, list(self._times.values()), f"{self.layout.key}.time_format")
        parsed = {f"raw_{role}": clock.sql(column) for role, column in self._times.items()}
        read = {
            **{role: plausible(f"raw_{role}") for role in self._times},
            **{role: values.label(self.roles[role]) for role in OUTCOMES if role in self.roles},
            **{f"number_{column}": values.number(column, self._decimal) for column in self._numeric},
        }
        rows = f"SELECT *, {select_list(parsed)} FROM ({self.file.rows(keep_rejects=True, limit=limit)})"
        rows = f"SELECT *, {select_list(read)} FROM ({rows})"
        engine.connection.execute(
            "DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans;"
            f"CREATE OR REPLACE TEMP TABLE staged AS SELECT {select_list(self._columns())} FROM ({rows})"
        )
        self._refuse_other_decimal_mark(engine)
        self._refuse_unread_outcome_times(engine)

    def events(self, id_prefix: str = "", position: str = "rowid") -> dict[str, str]:
        """SQL over `staged` for each canonical column. A row with no id of its own gets one from its position."""
        columns = {column: column for column in sorted(self.user_columns)}
        if self.layout.log is None:
            return columns
        event_id = f"coalesce(own_id, '{id_prefix}' || {position})"
        canonical = {
            "event_id": event_id,
            # The other logs' rows are only ever sampled, and MD5 is a fifth of the cost of reading them.
            "row_key": values.stable_hash(event_id) if self.layout.name in _AD_EVENTS else values.scatter(position),
            "event_time": "time",
            "arrival_time": self._time_or_default("arrival_time"),
            "serve_time": self._time_or_default("serve_time"),
        }
        if self.layout.parent_id in self.file.cells:
            canonical["parent_id"] = "parent_id"
        if "touch_time" in self._times:
            canonical["touch_time"] = "touch_time"
        if "event" in self.roles:
            canonical["event_name"] = self.roles["event"]
        if "spend" in self.roles:
            canonical["spend"] = f"CAST({self.roles['spend']} AS DOUBLE)"
        if self._user_id_columns:
            canonical["user_id"], canonical["user_key"] = "user_id", values.stable_hash("user_id")
        return canonical | columns

    def outcomes(self) -> dict[str, tuple[str, str]]:
        """For each label that the rows hold, SQL over `staged` for whether it happened and when."""
        found = {}
        for label, (_, time) in OUTCOMES.items():
            signs = [label] * (label in self.roles) + [f"{time} IS NOT NULL"] * (time in self._times)
            if signs:
                timed = time in self._times and self.layout.log and self.layout.log.dated
                found[label] = (f"coalesce({', '.join(signs)})", f"coalesce({time}, time)" if timed else "time")
        return found

    @cached_property
    def _times(self) -> dict[str, str]:
        dated = self.layout.log and self.layout.log.dated
        roles = (*TIME_ROLES, *_OUTCOME_TIMES) if dated else _OUTCOME_TIMES
        return {role: self.roles[role] for role in roles if role in self.roles}

    @cached_property
    def _user_id_columns(self) -> list[str]:
        return [column for column in self.layout.source.stored_columns("user") if column in self.file.cells]

    @cached_property
    def _numeric(self) -> list[str]:
        return [column for column in self.user_columns if column in self.layout.numeric]

    @property
    def _decimal(self) -> str:
        return self.layout.source.decimal if not self.file.typed else "."

    def _time_or_default(self, role: str) -> str:
        return f"coalesce({role}, time)" if role in self._times else "time"

    def _columns(self) -> dict[str, str]:
        time = "time" if "time" in self._times else f"TIMESTAMP '{self.day or UNDATED}'"
        arrival = f"coalesce(arrival_time, {time})" if "arrival_time" in self._times else time
        where = self.layout.source.where if self.where else {}
        kinds = [f"coalesce({values.one_of(stored_name(name), kinds)}, FALSE)" for name, kinds in where.items()]
        ids = {
            name: canonical_id_sql(column) if column and column in self.file.cells else "NULL::VARCHAR"
            for name, column in (("own_id", self.layout.own_id), ("parent_id", self.layout.parent_id))
        }
        if self.layout.log and self._user_id_columns:
            ids["user_id"] = first_user_sql(self._user_id_columns, placeholder_ids(self.layout.log.placeholder_users))
        reasons = " ".join(f"WHEN {fault} THEN {reason}" for fault, reason in self._faults())
        return {
            **{role: role for role in (*self._times, *OUTCOMES) if role in self.roles},
            **ids,
            **{column: f"number_{column}" if column in self._numeric else column for column in self.user_columns},
            "time": time,
            "day": f"CAST({arrival} AS DATE)",
            "wanted": f"malformed OR ({' AND '.join(kinds) or 'TRUE'})",
            "reason": f"CASE {reasons} END",
        }

    def _faults(self) -> list[tuple[str, str]]:
        """Pairs of SQL: a fault that a row can have, and the words for it. The first that applies is given."""
        faults = [("malformed", "'the line is not a JSON object'")]
        faults += [(values.is_empty(column), self._says(column, "is empty")) for column in self._never_empty()]
        if self.layout.log is None and (key := self.layout.own_id):
            faults.append((f"{canonical_id_sql(key)} IS NULL", self._says(key, "is empty")))
        for column in (*(self.roles[role] for role in ID_ROLES if role in self.roles), *self._user_id_columns):
            faults.append(
                (values.is_rounded(column), self._says(column, "has lost digits, as ids do in a spreadsheet"))
            )
        for role, column in self._times.items():
            absent = "FALSE" if role == "time" else values.is_no_time(column)
            faults.append((f"{role} IS NULL AND NOT {absent}", self._says(column, self._time_advice)))
            if role in _OUTCOME_TIMES and "time" in self._times:
                too_late = f"{role} > time + INTERVAL {MAX_OUTCOME_DELAY_DAYS} DAY"
                faults.append((too_late, self._says(column, "is over a year after the row's own time")))
        for role in OUTCOMES:
            if role in self.roles:
                faults.append(self._unread(role, self.roles[role], "is not a label such as 1, 0, true or false"))
        for column in self._numeric:
            other_mark = values.number(column, "," if self._decimal == "." else ".")
            fault, reason = self._unread(f"number_{column}", column, "is not a number")
            faults += [(f"{fault} AND {other_mark} IS NOT NULL", self._says(column, self._decimal_advice))]
            faults += [(fault, reason)]
        return faults

    def _never_empty(self) -> list[str]:
        """The time, and the log's main label unless its time can speak for it. Other labels are empty for "no"."""
        label = _MAIN_LABEL.get(self.layout.name)
        roles = ["time", label] if label and OUTCOMES[label][1] not in self.roles else ["time"]
        return [self.roles[role] for role in roles if role in self.roles]

    def _unread(self, value: str, column: str, cause: str) -> tuple[str, str]:
        return f"{value} IS NULL AND NOT {values.is_empty(column)}", self._says(column, cause)

    def _says(self, column: str, cause: str) -> str:
        value = rf"' ''' || left(regexp_replace({column}, '\s+', ' ', 'g'), 60) || ''''"
        return f"concat({sql_text(self.file.headers[column])}, {value}, {sql_text(' ' + cause)})"

    @property
    def _time_advice(self) -> str:
        return f"is not a time from 2000 to 2099; if it is meant as one, set {self.layout.key}.time_format"

    def _refuse_unread_outcome_times(self, engine: DuckDB) -> None:
        """Few rows have an outcome, so losing many of those would bias the model long before it blocked the day."""
        for role in (role for role in _OUTCOME_TIMES if role in self._times):
            header = sql_text(self.file.headers[self._times[role]] + " '")
            unread = f"starts_with(reason, {header}) AND ends_with(reason, {sql_text(self._time_advice)})"
            found = engine.rows(
                f"SELECT count({role}) AS sound, count(*) FILTER ({unread}) AS unread,"
                f" arg_min(reason, rowid) FILTER ({unread}) AS first FROM staged WHERE wanted"
            )[0]
            if found["unread"] > max(1, found["sound"] / 20):
                raise FileFault(self.file.shown, found["first"])

    @property
    def _decimal_advice(self) -> str:
        mark, name = (",", "comma") if self._decimal == "." else (".", "point")
        return f'has a {name}; if that is the decimal mark, set {self.layout.key}.decimal to "{mark}"'

    def _refuse_other_decimal_mark(self, engine: DuckDB) -> None:
        """Dropping just the rows with fractions would bias the model, so more than a stray few stop the file."""
        if not self._numeric:
            return
        marked = f"ends_with(reason, {sql_text(self._decimal_advice)})"
        found = engine.rows(
            f"SELECT count(*) AS total, count_if({marked}) AS marked, arg_min(reason, rowid) FILTER ({marked}) AS first"
            " FROM staged WHERE wanted"
        )[0]
        if found["first"] and found["marked"] * 100 > found["total"]:
            raise InputError(f"{self.file.shown}: {found['first']}")


def select_list(columns: Mapping[str, str]) -> str:
    return ", ".join(f"{sql} AS {name}" for name, sql in columns.items()) or "NULL"


def roles_in(layout: Layout, file: Reader) -> dict[str, str]:
    """The source's roles that the file has a column for."""
    source = layout.source
    return {role: column for role in source.columns for column in source.stored_columns(role) if column in file.cells}
