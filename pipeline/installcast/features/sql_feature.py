"""A feature that the user writes as one SQL file.

The daily aggregate keeps the columns that the query names, with the joined tables as of that day. The snapshot runs
the query over views of the window's aggregates, which hold nothing that arrived later.
"""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import pyarrow as pa
from sqlglot import exp

from installcast.attribution.lookups import source_columns
from installcast.features.artifact import SNAPSHOTS, Snapshot
from installcast.features.feature import KEY, Feature, Synthesis, Window, ad_streams, column_of, resolve_key
from installcast.features.requirements import SQL_PREFIX
from installcast.features.sql_query import SNAPSHOT_VIEW, read_query
from installcast.lake import Output, Project
from installcast.lake.engine import Engine
from installcast.schema.columns import stored_name
from installcast.schema.errors import InputError

_ALWAYS_THERE = ("event_id", "example_id", "user_id", "event_time", "arrival_time")
_TIME_ROLES = {"time": "event_time", "arrival_time": "arrival_time"}


class SqlFeature(Feature):
    def __init__(self, project: Project, name: str) -> None:
        super().__init__(project, name)
        settings, own_name = project.settings, name.removeprefix(SQL_PREFIX)
        chosen = settings.synthesized.sql[own_name]
        self._key = resolve_key(settings, chosen.key, f"synthesized.sql.{own_name}.key")
        self._file = settings.resolve(chosen.file)
        self._query = read_query(
            self._file, dict.fromkeys([*ad_streams(settings), *settings.logs.named, SNAPSHOT_VIEW])
        )
        self._fields = {value: f"{own_name}_{value}" for value in self._query.outputs[1:]}
        self._views = {
            view: self._offered_columns(project, view) for view in self._query.views if view != SNAPSHOT_VIEW
        }

    @property
    def definition(self) -> Mapping[str, Any]:
        return {"sql": self._query.sql, "key": self._key.column}

    @property
    def reads(self) -> Mapping[str, Sequence[str]]:
        return {view: sorted(set(columns.values()) - set(_ALWAYS_THERE)) for view, columns in self._views.items()}

    def aggregate(self, engine: Engine, day: date, output: Output) -> None:
        for view, columns in self.reads.items():
            engine.write(f"SELECT {', '.join([*_ALWAYS_THERE, *columns])} FROM {view}", output.path(view))

    def snapshot(self, engine: Engine, window: Window, output: Output) -> Snapshot:
        for view, columns in self._views.items():
            renamed = ", ".join(f"{stored} AS {_quoted(name)}" for name, stored in columns.items())
            engine.define(view, f"SELECT {renamed} FROM daily_{view}")
        days = max(map(window.days_with, self._views))
        engine.define(SNAPSHOT_VIEW, f"SELECT DATE '{window.day}' AS day, {days} AS days")
        path = output.path("values")
        try:
            engine.define("result", self._query.sql)
            types = engine.query("SELECT * FROM result LIMIT 0").schema.types[1:]
            numeric = [value for value, kind in zip(self._fields, types, strict=True) if _is_number(kind)]
            rows = engine.write(self._stored_result(numeric), path)
        except engine.query_errors as error:
            raise InputError(f"{self._file}: the query failed for {window.day}: {_first_lines(error)}") from None
        engine.view("written", [path], {})
        for row in engine.rows(f"SELECT {KEY} FROM written GROUP BY {KEY} HAVING COUNT(*) > 1 ORDER BY {KEY} LIMIT 1"):
            raise InputError(f"{self._file}: the key {row[KEY]!r} has several rows; GROUP BY the first column alone")
        return Snapshot(rows=rows, numeric=[self._fields[value] for value in numeric])

    def synthesis(self) -> Synthesis:
        """Which values are numbers is known once the query has run."""
        newest = self.runtime.lake.newest_holding(SNAPSHOTS.path(*self.scope), "values")
        return self.looked_up(
            "values", self._key, list(self._fields.values()), SNAPSHOTS.result(newest).numeric if newest else ()
        )

    def _offered_columns(self, project: Project, view: str) -> dict[str, str]:
        """The stored column behind each name in the query that `view` has."""
        settings = project.settings
        sources = [view, settings.main_name, *settings.tables.named] if view in ad_streams(settings) else [view]
        stored = {column: column for source in sources for column in source_columns(project, source)}
        if log := settings.logs.named.get(view):
            stored |= {own: column for role, column in _TIME_ROLES.items() for own in log.stored_columns(role)}
        named = {name: stored[stored_name(name)] for name in self._query.names if stored_name(name) in stored}
        return named | {column: column for column in _ALWAYS_THERE}

    def _stored_result(self, numeric: Sequence[str]) -> str:
        key = _quoted(self._query.outputs[0])
        columns = [f"CAST({key} AS VARCHAR) AS {KEY}"]
        for value, field in self._fields.items():
            # A sum of floats differs from run to run in its last digits.
            stored = "ROUND(CAST({} AS DOUBLE), 9)" if value in numeric else "CAST({} AS VARCHAR)"
            columns.append(f"{stored.format(_quoted(value))} AS {column_of(field)}")
        return f"SELECT {', '.join(columns)} FROM result WHERE {key} IS NOT NULL"


def _quoted(name: str) -> str:
    return exp.to_identifier(name, quoted=True).sql("duckdb")


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _first_lines(error: Exception) -> str:
    """The engine's message on one line, without its excerpt of the rewritten query."""
    return " ".join(str(error).partition("\n\n")[0].partition("SQLSTATE")[0].split())
