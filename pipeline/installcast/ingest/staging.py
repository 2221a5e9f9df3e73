"""One pass over a file, into the table `staged`: its rows in order, with times, labels and numbers read.

Besides the user's columns, `staged` has `day`, `wanted` (the row is of the kind that `where` asks for, and no forgotten
user's), `fault` and `reason` (the number of the check that the row fails and the words for it, or NULL), and a column
for each id, time and label, named by its role. `rowid` counts the data rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from installcast.ingest import values
from installcast.ingest.forgotten import Forgotten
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


class RowFault(Enum):
    MALFORMED = auto()
    EMPTY = auto()
    ROUNDED_ID = auto()
    UNREAD_TIME = auto()
    LATE_OUTCOME = auto()
    UNREAD_LABEL = auto()
    DECIMAL_MARK = auto()
    UNREAD_NUMBER = auto()


class RowCheck(NamedTuple):
    fault: RowFault
    column: str | None
    fails: str  # SQL
    cause: str


@dataclass(frozen=True)
class Staging:
    layout: Layout
    file: Reader
    roles: Mapping[str, str]  # role: stored name, for the roles to read
    day: date | None = None  # of rows that have no time
    where: bool = True
    left_out: frozenset[str] = frozenset()  # columns
    forgotten: Forgotten = field(default_factory=Forgotten)

    @cached_property
    def user_columns(self) -> list[str]:
        unstored = self.layout.consumed | self.left_out
        return [column for column in self.file.headers if column not in unstored]

    def load(self, engine: DuckDB, limit: int | None = None) -> None:
        if self.left_out:
            self.file.skip(self.left_out.difference(self.roles.values()))
        log = self.layout.log
        clock = TimeReader(log.time_format, log.time_zone) if log else TimeReader()
        setting, times = f"{self.layout.key}.time_format", list(self._times.values())
        clock.check_format(engine, self.file, setting)
        self._stage(engine, clock, limit)
        # Dates such as 03/04/2024 are unread until the file has shown their order.
        unread = times and not clock.format and self._count(engine, RowFault.UNREAD_TIME, times, among="*")[0]
        if unread and (ordered := clock.for_file(engine, self.file, times, setting)) != clock:
            self._stage(engine, ordered, limit)
        self._leave_out_forgotten(engine)
        self._refuse_biasing_faults(engine)

    def _stage(self, engine: DuckDB, clock: TimeReader, limit: int | None) -> None:
        parsed = {f"raw_{role}": clock.sql(column) for role, column in self._times.items()}
        read = {
            **{role: plausible(f"raw_{role}") for role in self._times},
            **{role: values.label(self.roles[role]) for role in OUTCOMES if role in self.roles},
            **{f"number_{column}": values.number(column, self._decimal) for column in self._numeric},
        }
        rows = f"SELECT *, {select_list(parsed)} FROM ({self.file.rows(keep_rejects=True, limit=limit)})"
        rows = f"SELECT *, {select_list(read)} FROM ({rows})"
        checks = " ".join(f"WHEN {check.fails} THEN {number}" for number, check in enumerate(self._checks))
        rows = f"SELECT *, CASE {checks} END AS fault FROM ({rows})"
        engine.connection.execute(
            "DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans;"
            f"CREATE OR REPLACE TEMP TABLE staged AS SELECT {select_list(self._columns())} FROM ({rows})"
        )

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
        return "." if self.file.typed else self.layout.source.decimal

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
        reasons = " ".join(f"WHEN {number} THEN {self._reason(check)}" for number, check in enumerate(self._checks))
        return {
            **{role: role for role in (*self._times, *OUTCOMES) if role in self.roles},
            **ids,
            **{column: f"number_{column}" if column in self._numeric else column for column in self.user_columns},
            "time": time,
            "day": f"CAST({arrival} AS DATE)",
            "wanted": f"malformed OR ({' AND '.join(kinds) or 'TRUE'})",
            "fault": "fault",
            "reason": f"CASE fault {reasons} END",
        }

    @cached_property
    def _checks(self) -> list[RowCheck]:
        """What can be wrong with a row. The first that applies is given."""
        key = self.layout.key
        checks = [RowCheck(RowFault.MALFORMED, None, "malformed", "the line is not a JSON object")]
        checks += [RowCheck(RowFault.EMPTY, each, values.is_empty(each), "is empty") for each in self._never_empty()]
        if self.layout.log is None and (column := self.layout.own_id):
            checks.append(RowCheck(RowFault.EMPTY, column, f"{canonical_id_sql(column)} IS NULL", "is empty"))
        for column in (*(self.roles[role] for role in ID_ROLES if role in self.roles), *self._user_id_columns):
            cause = "has lost digits, as ids do in a spreadsheet"
            checks.append(RowCheck(RowFault.ROUNDED_ID, column, values.is_rounded(column), cause))
        for role, column in self._times.items():
            absent = "FALSE" if role == "time" else values.is_no_time(column)
            cause = f"is not a time from 2000 to 2099; if it is meant as one, set {key}.time_format"
            checks.append(RowCheck(RowFault.UNREAD_TIME, column, f"{role} IS NULL AND NOT {absent}", cause))
            if role in _OUTCOME_TIMES and "time" in self._times:
                late = f"{role} > time + INTERVAL {MAX_OUTCOME_DELAY_DAYS} DAY"
                checks.append(RowCheck(RowFault.LATE_OUTCOME, column, late, "is over a year after the row's own time"))
        for role, column in ((role, self.roles[role]) for role in OUTCOMES if role in self.roles):
            unread = f"{role} IS NULL AND NOT {values.is_empty(column)}"
            checks.append(RowCheck(RowFault.UNREAD_LABEL, column, unread, "is not a label such as 1, 0, true or false"))
        mark, name = (",", "comma") if self._decimal == "." else (".", "point")
        for column in self._numeric:
            unread = f"number_{column} IS NULL AND NOT {values.is_empty(column)}"
            other_mark = f"{unread} AND {values.number(column, mark)} IS NOT NULL"
            cause = f'has a {name}; if that is the decimal mark, set {key}.decimal to "{mark}"'
            checks.append(RowCheck(RowFault.DECIMAL_MARK, column, other_mark, cause))
            checks.append(RowCheck(RowFault.UNREAD_NUMBER, column, unread, "is not a number"))
        return checks

    def _never_empty(self) -> list[str]:
        """The time, and the log's main label unless its time can speak for it. Other labels are empty for "no"."""
        label = _MAIN_LABEL.get(self.layout.name)
        roles = ["time", label] if label and OUTCOMES[label][1] not in self.roles else ["time"]
        return [self.roles[role] for role in roles if role in self.roles]

    def _reason(self, check: RowCheck) -> str:
        if check.column is None:
            return sql_text(check.cause)
        value = rf"' ''' || left(regexp_replace({check.column}, '\s+', ' ', 'g'), 60) || ''''"
        return f"concat({sql_text(self.file.headers[check.column])}, {value}, {sql_text(' ' + check.cause)})"

    def _leave_out_forgotten(self, engine: DuckDB) -> None:
        """Their rows stay in `staged`, unwanted, so that the others keep their positions."""
        columns = engine.columns("staged") if self.forgotten.hashes else []
        if hashes := self.forgotten.row_hashes(self.layout.settings, self.layout.name, columns):
            self.forgotten.load(engine)
            theirs = " OR ".join(f"{each} IN (FROM forgotten)" for each in hashes)
            engine.connection.execute(f"UPDATE staged SET wanted = FALSE WHERE {theirs}")

    def _refuse_biasing_faults(self, engine: DuckDB) -> None:
        """Dropping just the rows with fractions, or many of the few with an outcome, would bias the model."""
        failed, total, first = self._count(engine, RowFault.DECIMAL_MARK, self._numeric, among="*")
        if failed * 100 > total:
            raise InputError(f"{self.file.shown}: {first}")
        for role in (role for role in _OUTCOME_TIMES if role in self._times):
            failed, sound, first = self._count(engine, RowFault.UNREAD_TIME, [self._times[role]], among=role)
            if failed > max(1, sound / 20):
                raise FileFault(self.file.shown, first)

    def _count(self, engine: DuckDB, fault: RowFault, columns: list[str], among: str) -> tuple[int, int, str]:
        """How many rows have the fault in any of the columns, how many have `among`, and the first one's reason."""
        numbers = [n for n, check in enumerate(self._checks) if check.fault is fault and check.column in columns]
        if not numbers:
            return 0, 0, ""
        failed = f"FILTER (list_contains({numbers}::INTEGER[], fault))"
        query = f"SELECT count(*) {failed}, count({among}), arg_min(reason, rowid) {failed} FROM staged WHERE wanted"
        return engine.connection.execute(query).fetchall()[0]


def select_list(columns: Mapping[str, str]) -> str:
    return ", ".join(f"{sql} AS {name}" for name, sql in columns.items()) or "NULL"


def roles_in(layout: Layout, file: Reader) -> dict[str, str]:
    """The source's roles that the file has a column for."""
    source = layout.source
    return {role: column for role in source.columns for column in source.stored_columns(role) if column in file.cells}
