"""A user's interests, from the topics of the ads that they clicked, installed from or passed over.

Each event counts for its ad's topics, and decays with age. For a user and a topic,

    score = clicks + 2 * conversions - impressions * (the same sum for one impression, over all users)

so an ad that was not clicked counts against its topics. The interest is the topic with the highest positive score.
"""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from installcast.features.artifact import Snapshot
from installcast.features.feature import KEY, USER, Feature, Synthesis, Window, ad_streams, column_of
from installcast.features.sql_fragments import HAPPENED_ON, PARTS, decayed_weight, ratio, top_two, total
from installcast.features.topics import MAIN_TOPIC, Topics
from installcast.lake import Manifest, Output, Project, Step
from installcast.lake.engine import Engine
from installcast.schema.ids import canonical_id_sql

_INTEREST, _STRENGTH = "ad_interest", "ad_interest_strength"
_WORTH = {"clicks": 1, "conversions": 2}


class AdInterests(Feature):
    def __init__(self, project: Project, name: str) -> None:
        super().__init__(project, name)
        topics = Topics.of(project)
        assert topics is not None, "the feature is skipped where ads have no text"
        self._topics = topics
        self._half_life_days = project.settings.synthesized.ad_interests.half_life_days
        self._streams = ad_streams(project.settings)

    @property
    def definition(self) -> Mapping[str, Any]:
        return {"topics": self._topics.kind, "half_life_days": self._half_life_days}

    @property
    def reads(self) -> Mapping[str, Sequence[str]]:
        return {stream: [self._topics.on] for stream in self._streams}

    def preparation(self) -> list[Step]:
        return self._topics.steps()

    def aggregate_inputs(self, day: date) -> list[Manifest]:
        return self._topics.as_of(day)

    def aggregate(self, engine: Engine, day: date, output: Output) -> None:
        self._topics.define(engine, "vectors", day)
        engaged = (self._by_topic(stream, worth, "user_id") for stream, worth in _WORTH.items() if stream in self.reads)
        engine.write(" UNION ALL ".join(engaged), output.path("engaged"))
        if "impressions" in self.reads:
            engine.write(self._by_topic("impressions", 1), output.path("shown"))

    def snapshot(self, engine: Engine, window: Window, output: Output) -> Snapshot:
        if "impressions" not in self.reads:
            engine.define("daily_shown", "SELECT * FROM daily_engaged WHERE FALSE")
        weight = decayed_weight(window.day, self._half_life_days)
        usual = ratio("(SELECT SUM(weight) FROM daily_engaged)", "(SELECT SUM(weight) FROM daily_shown)")
        # Only a topic that the user engaged with can score above 0, so the many other impressions are never grouped.
        scores = f"""
            WITH engaged AS (
                SELECT user_id, user_key, topic, {weight} AS actual
                FROM daily_engaged GROUP BY user_id, user_key, topic),
            shown AS (
                SELECT user_key, topic, {weight} AS impressions
                FROM daily_shown JOIN engaged USING (user_key, topic) GROUP BY user_key, topic)
            SELECT user_id, topic, (actual - COALESCE(impressions * {usual}, 0)) / {PARTS} AS score
            FROM engaged LEFT JOIN shown USING (user_key, topic)"""
        select = f"""
            SELECT user_id AS {KEY}, best AS {column_of(_INTEREST)}, ROUND(best_score, 4) AS {column_of(_STRENGTH)}
            FROM ({top_two(scores, "user_id")}) AS best WHERE best_score > 0"""
        return Snapshot(rows=engine.write(select, output.path("users")))

    def synthesis(self) -> Synthesis:
        own = self.looked_up("users", USER, [_INTEREST, _STRENGTH], numeric=[_STRENGTH])
        return self._topics.synthesis() + own + Synthesis(crosses=((_INTEREST, MAIN_TOPIC),))

    def _by_topic(self, stream: str, worth: int, *carried: str) -> str:
        groups = ", ".join([*carried, "user_key", "topic"])
        return f"""
            SELECT {groups}, {HAPPENED_ON} AS happened_on, {total("weight")} * {worth} AS weight
            FROM {stream} JOIN vectors
                ON {canonical_id_sql(f"vectors.{KEY}")} = {canonical_id_sql(f"{stream}.{self._topics.on}")}
            WHERE user_id IS NOT NULL GROUP BY {groups}, {HAPPENED_ON}"""
