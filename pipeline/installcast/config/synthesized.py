"""Settings of the features that are made from history."""

from pydantic import PositiveFloat, PositiveInt

from installcast.config.section import Name, Section


class Feature(Section):
    enabled: bool = True


class AdInterests(Feature):
    text: list[str] = []  # columns with the creative's and the landing page's text
    half_life_days: PositiveFloat = 7


class SearchInterests(Feature):
    half_life_days: PositiveFloat = 7


class ClickFeedback(Feature):
    by: list[str] = []  # `user`, or fields of the supply or demand side
    buckets: PositiveInt = 16


class Lookalikes(Feature):
    segments: str | None = None  # a column that lists a user's segments, separated by `|`


class SqlFeature(Feature):
    file: str
    key: str = "user"


class Synthesized(Section):
    window_days: PositiveInt = 28
    lag_days: PositiveInt = 1
    ad_interests: AdInterests = AdInterests()
    search_interests: SearchInterests = SearchInterests()
    install_propensity: Feature = Feature()
    click_feedback: ClickFeedback = ClickFeedback()
    lookalikes: Lookalikes = Lookalikes()
    app_activity: Feature = Feature()
    sql: dict[Name, SqlFeature] = {}
