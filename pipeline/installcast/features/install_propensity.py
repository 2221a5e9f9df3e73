"""How readily a user installs apps unprompted, from the differences between their app lists.

A list is all the rows of one user and one day. An install is an app that the user's first list in the window lacked
and a later one holds. It is organic unless the user had clicked an ad for that app.
"""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from installcast.features.artifact import Snapshot
from installcast.features.feature import KEY, USER, Feature, Synthesis, Window, column_of
from installcast.features.sql_fragments import HAPPENED_ON, lift, ratio
from installcast.lake import Output, Project
from installcast.lake.engine import Engine
from installcast.schema.ids import canonical_id_sql

_RATE = "organic_installs_per_day"
# A click tells of a paid install before its postback has come, and a conversion of one whose click has left the window.
_CLICK_TIMES = {"clicks": "event_time", "conversions": "parent_time"}


class InstallPropensity(Feature):
    def __init__(self, project: Project, name: str) -> None:
        super().__init__(project, name)
        settings, advertised = project.settings, [str(project.settings.role_column("app"))]
        self._reads = {"app_lists": settings.logs.named["app_lists"].stored_columns("app")}
        self._reads |= {stream: advertised for stream in _CLICK_TIMES if settings.log_of(stream)}

    @property
    def definition(self) -> Mapping[str, Any]:
        return self._reads

    @property
    def reads(self) -> Mapping[str, Sequence[str]]:
        return self._reads

    def aggregate(self, engine: Engine, day: date, output: Output) -> None:
        app = {stream: canonical_id_sql(columns[0]) for stream, columns in self.reads.items()}
        known = "WHERE user_id IS NOT NULL"
        lists = f"SELECT DISTINCT user_id, user_key, {HAPPENED_ON} AS listed_on FROM app_lists {known}"
        engine.write(lists, output.path("lists"))
        apps = f"""
            SELECT user_key, {app["app_lists"]} AS app, {HAPPENED_ON} AS listed_on
            FROM app_lists {known} AND {app["app_lists"]} IS NOT NULL"""
        engine.write(apps, output.path("apps"))
        clicks = (
            f"SELECT user_key, {app[stream]} AS app, CAST({time} AS DATE) AS clicked_on FROM {stream} {known}"
            for stream, time in _CLICK_TIMES.items()
            if stream in app
        )
        engine.write(" UNION ".join(clicks), output.path("clicked"))

    def snapshot(self, engine: Engine, window: Window, output: Output) -> Snapshot:
        select = f"""
            WITH watched AS (
                SELECT user_key, ANY_VALUE(user_id) AS user_id, MIN(listed_on) AS first_list,
                    DATE_DIFF('day', MIN(listed_on), MAX(listed_on)) AS span
                FROM daily_lists GROUP BY user_key HAVING MAX(listed_on) > MIN(listed_on)),
            installed AS (
                SELECT user_key, app, found_on
                FROM (SELECT user_key, app, MIN(listed_on) AS found_on FROM daily_apps GROUP BY user_key, app) AS found
                JOIN watched USING (user_key) WHERE found_on > first_list),
            organic AS (
                SELECT user_key, COUNT(*) AS installs FROM installed
                WHERE NOT EXISTS (
                    SELECT 1 FROM daily_clicked AS clicked
                    WHERE clicked.user_key = installed.user_key AND clicked.app = installed.app
                        AND clicked.clicked_on <= installed.found_on)
                GROUP BY user_key),
            overall AS (
                SELECT {ratio("COALESCE((SELECT SUM(installs) FROM organic), 0)", "(SELECT SUM(span) FROM watched)")}
                    AS usual)
            SELECT user_id AS {KEY},
                ROUND(usual * {lift("COALESCE(installs, 0)", "usual * span")}, 4) AS {column_of(_RATE)}
            FROM watched LEFT JOIN organic USING (user_key) CROSS JOIN overall"""
        return Snapshot(rows=engine.write(select, output.path("users")))

    def synthesis(self) -> Synthesis:
        return self.looked_up("users", USER, [_RATE], numeric=[_RATE])
