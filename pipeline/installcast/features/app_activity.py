"""How much a user uses apps, in which categories most, and on which platform."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from installcast.features.artifact import Snapshot
from installcast.features.feature import KEY, USER, Feature, Synthesis, Window, column_of, listed_field
from installcast.features.sql_fragments import ratio, top_two, total
from installcast.lake import Output, Project
from installcast.lake.engine import Engine

_CATEGORY, _SECOND_CATEGORY = "activity_category", "activity_second_category"
_RATE, _PLATFORM = "activity_per_day", "activity_platform"


class AppActivity(Feature):
    def __init__(self, project: Project, name: str) -> None:
        super().__init__(project, name)
        log = project.settings.logs.named["app_activity"]
        self._category, self._platform = log.stored_columns("category")[0], log.column("platform")
        self._advertised = listed_field(project.settings, project.settings.synthesized.ad_interests.category)

    @property
    def definition(self) -> Mapping[str, Any]:
        return self.reads

    @property
    def reads(self) -> Mapping[str, Sequence[str]]:
        return {"app_activity": [self._category, *filter(None, [self._platform])]}

    def aggregate(self, engine: Engine, day: date, output: Output) -> None:
        known = "FROM app_activity WHERE user_id IS NOT NULL"
        categories = f"""
            SELECT user_key, {self._category} AS topic, COUNT(*) AS events
            {known} AND {self._category} IS NOT NULL GROUP BY user_key, {self._category}"""
        engine.write(categories, output.path("categories"))
        platforms = f"""
            SELECT user_id, user_key, platform, COUNT(*) AS events
            FROM (SELECT user_id, user_key, {self._platform or "CAST(NULL AS VARCHAR)"} AS platform {known}) AS used
            GROUP BY user_id, user_key, platform"""
        engine.write(platforms, output.path("platforms"))

    def snapshot(self, engine: Engine, window: Window, output: Output) -> Snapshot:
        scores = f"SELECT user_key, topic, {total('events')} AS score FROM daily_categories GROUP BY user_key, topic"
        values = {
            _CATEGORY: "best",
            _SECOND_CATEGORY: "second_best",
            _RATE: f"ROUND({ratio('all_events', window.days_with('app_activity'))}, 4)",
            _PLATFORM: "platform",
        }
        select = f"""
            SELECT user_id AS {KEY}, {", ".join(f"{values[name]} AS {column_of(name)}" for name in self._names)}
            FROM (
                SELECT user_key, user_id, platform, SUM(events) OVER (PARTITION BY user_key) AS all_events,
                    ROW_NUMBER() OVER (PARTITION BY user_key ORDER BY events DESC, platform NULLS LAST) AS place
                FROM (
                    SELECT user_key, platform, ANY_VALUE(user_id) AS user_id, {total("events")} AS events
                    FROM daily_platforms GROUP BY user_key, platform) AS counts) AS platforms
            LEFT JOIN ({top_two(scores, "user_key")}) AS categories USING (user_key)
            WHERE place = 1"""
        return Snapshot(rows=engine.write(select, output.path("users")))

    def synthesis(self) -> Synthesis:
        own = self.looked_up("users", USER, self._names, numeric=[_RATE])
        matches = ((_CATEGORY, self._advertised), (_SECOND_CATEGORY, self._advertised)) if self._advertised else ()
        return own + Synthesis(crosses=matches)

    @property
    def _names(self) -> list[str]:
        return [_CATEGORY, _SECOND_CATEGORY, _RATE, *([_PLATFORM] if self._platform else [])]
