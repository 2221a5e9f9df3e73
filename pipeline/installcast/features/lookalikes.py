"""How much a user resembles those whose clicks convert, by recency, frequency and segments.

A user's traits are their segments, and how lately and how often they used apps (or met ads, where no app activity is
logged). A trait's lift is the smoothed ratio of its holders' conversions to those that their clicks would usually
bring. The score is the sum of the log lifts, so it reaches users who have never clicked.
"""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from installcast.attribution import lookup_inputs, table_lookups
from installcast.features.artifact import Snapshot
from installcast.features.feature import KEY, USER, Feature, Synthesis, Window, column_of, table_column
from installcast.features.sql_fragments import HAPPENED_ON, counts_by, days_before, doublings, lift, ratio, total
from installcast.lake import Manifest, Output, Project
from installcast.lake.engine import Engine
from installcast.schema.ids import canonical_id_sql

_SCORE = "lookalike_score"
_SETTING = "synthesized.lookalikes.segments"


class Lookalikes(Feature):
    def __init__(self, project: Project, name: str) -> None:
        super().__init__(project, name)
        self._usage = "app_activity" if project.settings.logs.app_activity else project.settings.main_name
        segments = project.settings.synthesized.lookalikes.segments
        self._segments = table_column(project, "users", segments, _SETTING) if segments else None
        self._lookups = table_lookups(project, [self._segments]) if self._segments else []
        if any(lookup.on != USER.column for lookup in self._lookups):
            raise project.error(_SETTING, "the users table must join on the log's user; set tables.users.joins")

    @property
    def definition(self) -> Mapping[str, Any]:
        return {"usage": self._usage, "segments": self._segments}

    @property
    def reads(self) -> Mapping[str, Sequence[str]]:
        return {self._usage: [], "clicks": [], "conversions": []}

    def snapshot_inputs(self, day: date) -> list[Manifest]:
        return lookup_inputs(self.runtime.lake, self._lookups, day, day)

    def aggregate(self, engine: Engine, day: date, output: Output) -> None:
        usage = f"""
            SELECT user_id AS {KEY}, COUNT(*) AS uses, MAX({HAPPENED_ON}) AS used_on
            FROM {self._usage} WHERE user_id IS NOT NULL GROUP BY user_id"""
        engine.write(usage, output.path("usage"))
        engine.write(counts_by("user_id", ["clicks", "conversions"]), output.path("outcomes"))

    def snapshot(self, engine: Engine, window: Window, output: Output) -> Snapshot:
        self._define_segments(engine, window.day)
        recency = doublings(f"1 + {days_before(window.day, 'MAX(used_on)')}")
        frequency = doublings(ratio("SUM(uses)", window.days_with(self._usage)))
        usual = ratio("(SELECT SUM(conversions) FROM daily_outcomes)", "(SELECT SUM(clicks) FROM daily_outcomes)")
        # Users are many and their profiles few, so traits are split and scored once for each profile.
        select = f"""
            WITH profiled AS (
                SELECT {KEY}, CONCAT_WS('|', COALESCE(habits, 'usage:none'), segments) AS profile
                FROM (
                    SELECT {KEY}, 'usage:recency ' || {recency} || '|usage:frequency ' || {frequency} AS habits
                    FROM daily_usage GROUP BY {KEY}) AS used
                FULL JOIN segmented USING ({KEY})),
            profiles AS (
                SELECT profile, {total("COALESCE(clicks, 0)")} AS clicks,
                    {total("COALESCE(conversions, 0)")} AS conversions
                FROM profiled LEFT JOIN daily_outcomes USING ({KEY}) GROUP BY profile),
            held AS (
                SELECT DISTINCT profile, clicks, conversions, TRIM(trait) AS trait
                FROM (SELECT *, UNNEST(STRING_SPLIT(profile, '|')) AS trait FROM profiles) AS listed
                WHERE TRIM(trait) <> ''),
            traits AS (
                SELECT trait, CAST(LN({lift("conversions", f"clicks * {usual}")}) AS DECIMAL(18, 6)) AS log_lift
                FROM (
                    SELECT trait, SUM(clicks) AS clicks, SUM(conversions) AS conversions FROM held GROUP BY trait
                ) AS sums),
            scored AS (
                SELECT profile, CAST(SUM(log_lift) AS DOUBLE) AS score
                FROM held JOIN traits USING (trait) GROUP BY profile)
            SELECT {KEY}, score AS {column_of(_SCORE)} FROM profiled JOIN scored USING (profile)"""
        return Snapshot(rows=engine.write(select, output.path("users")))

    def synthesis(self) -> Synthesis:
        return self.looked_up("users", USER, [_SCORE], numeric=[_SCORE])

    def _define_segments(self, engine: Engine, day: date) -> None:
        key, column = next(((table.key, *table.columns) for table in self._lookups), (KEY, "segments"))
        paths = engine.paths(self.runtime.lake, self.snapshot_inputs(day), "events")
        engine.view("users", paths, {key: "VARCHAR", column: "VARCHAR"})
        # A Parquet or JSON list is stored as a JSON array.
        items = f"""REPLACE(REPLACE(SUBSTRING({column}, 2, LENGTH({column}) - 2), '"', ''), ',', '|')"""
        segments = f"CASE WHEN {column} LIKE '[%]' THEN {items} ELSE {column} END"
        ids = f"(SELECT {canonical_id_sql(key)} AS {KEY}, {segments} AS segments FROM users) AS ids"
        engine.define("segmented", f"SELECT {KEY}, MIN(segments) AS segments FROM {ids} GROUP BY {KEY}")
