"""A user's interests, from the words of their searches, whether those were monetized or not."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from installcast.features.artifact import Snapshot
from installcast.features.feature import KEY, USER, Feature, Synthesis, Window, column_of
from installcast.features.sql_fragments import HAPPENED_ON, decayed_weight, ratio, top_two, total
from installcast.features.topics import MAIN_TOPIC, SIDE_TOPIC, SQL_WORD, Topics
from installcast.lake import Manifest, Output, Project, Step
from installcast.lake.engine import Engine
from installcast.schema.values import YES_PATTERN

_INTEREST, _SECOND_INTEREST = "search_interest", "search_second_interest"
_RATE, _MONETIZED = "searches_per_day", "search_monetized_share"


class SearchInterests(Feature):
    """Without the ads' text there are no topics, and only the rates are made."""

    def __init__(self, project: Project, name: str) -> None:
        super().__init__(project, name)
        log = project.settings.logs.named["searches"]
        self._query, self._monetized = log.stored_columns("query")[0], log.column("monetized")
        self._topics = Topics.of(project)
        self._half_life_days = project.settings.synthesized.search_interests.half_life_days

    @property
    def definition(self) -> Mapping[str, Any]:
        return {"topics": self._topics and self._topics.kind, "half_life_days": self._half_life_days, **self.reads}

    @property
    def reads(self) -> Mapping[str, Sequence[str]]:
        return {"searches": [self._query, *filter(None, [self._monetized])]}

    def preparation(self) -> list[Step]:
        return self._topics.steps() if self._topics else []

    def aggregate_inputs(self, day: date) -> list[Manifest]:
        return self._topics.as_of(day) if self._topics else []

    def aggregate(self, engine: Engine, day: date, output: Output) -> None:
        monetized = f"REGEXP_MATCHES(LOWER(TRIM({self._monetized})), '{YES_PATTERN}')" if self._monetized else "FALSE"
        counts = f"""
            SELECT user_id, user_key, COUNT(*) AS searches, COUNT(*) FILTER (WHERE {monetized}) AS monetized
            FROM searches WHERE user_id IS NOT NULL GROUP BY user_id, user_key"""
        engine.write(counts, output.path("counts"))
        if self._topics:
            self._topics.define(engine, "words", day)
            votes = f"""
                SELECT user_key, topic, happened_on, {total("weight")} AS weight
                FROM (
                    SELECT user_key, {HAPPENED_ON} AS happened_on,
                        UNNEST(REGEXP_EXTRACT_ALL(LOWER({self._query}), '{SQL_WORD}')) AS word
                    FROM searches WHERE user_id IS NOT NULL) AS typed
                JOIN words USING (word) GROUP BY user_key, topic, happened_on"""
            engine.write(votes, output.path("votes"))

    def snapshot(self, engine: Engine, window: Window, output: Output) -> Snapshot:
        rates = {_RATE: ratio("searches", window.days_with("searches"))}
        if self._monetized:
            usual = ratio("(SELECT SUM(monetized) FROM daily_counts)", "(SELECT SUM(searches) FROM daily_counts)")
            rates[_MONETIZED] = ratio(f"monetized + 4 * {usual}", "searches + 4")  # as if after four usual searches
        values = {name: f"ROUND({rate}, 4)" for name, rate in rates.items()}
        source = f"""(
            SELECT user_key, ANY_VALUE(user_id) AS user_id,
                {total("searches")} AS searches, {total("monetized")} AS monetized
            FROM daily_counts GROUP BY user_key) AS counts"""
        if self._topics:
            score = decayed_weight(window.day, self._half_life_days)
            scores = f"SELECT user_key, topic, {score} AS score FROM daily_votes GROUP BY user_key, topic"
            source += f" LEFT JOIN ({top_two(scores, 'user_key')}) AS interests USING (user_key)"
            values |= {_INTEREST: "best", _SECOND_INTEREST: "second_best"}
        columns = ", ".join(f"{value} AS {column_of(name)}" for name, value in values.items())
        return Snapshot(rows=engine.write(f"SELECT user_id AS {KEY}, {columns} FROM {source}", output.path("users")))

    def synthesis(self) -> Synthesis:
        rates = [_RATE, _MONETIZED] if self._monetized else [_RATE]
        if self._topics is None:
            return self.looked_up("users", USER, rates, numeric=rates)
        own = self.looked_up("users", USER, [_INTEREST, _SECOND_INTEREST, *rates], numeric=rates)
        matches = ((_INTEREST, MAIN_TOPIC), (_SECOND_INTEREST, MAIN_TOPIC), (_INTEREST, SIDE_TOPIC))
        return self._topics.synthesis() + own + Synthesis(crosses=matches)
