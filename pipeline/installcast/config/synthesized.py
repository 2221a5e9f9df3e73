"""Settings of the features that are made from history."""

from typing import Annotated

from pydantic import Field, PositiveFloat

from installcast.config.section import Name, Section


class Feature(Section):
    enabled: bool = True


class AdInterests(Feature):
    text: list[str] = []  # the ads table's columns with the creative's and the landing page's text
    category: str = "category"  # its column whose values are the topics
    half_life_days: PositiveFloat = 7


class SearchInterests(Feature):
    half_life_days: PositiveFloat = 7


class ClickFeedback(Feature):
    by: list[str] = []  # `user`, or fields listed under `features`
    buckets: Annotated[int, Field(ge=2, le=255)] = 16


class Lookalikes(Feature):
    segments: str | None = None  # the users table's column that lists a user's segments, separated by `|`


class SqlFeature(Feature):
    file: str
    key: str = "user"  # or a field listed under `features`


class Synthesized(Section):
    window_days: Annotated[int, Field(ge=1, le=366)] = 28
    lag_days: Annotated[int, Field(ge=1, le=366)] = 1
    ad_interests: AdInterests = AdInterests()
    search_interests: SearchInterests = SearchInterests()
    install_propensity: Feature = Feature()
    click_feedback: ClickFeedback = ClickFeedback()
    lookalikes: Lookalikes = Lookalikes()
    app_activity: Feature = Feature()
    sql: dict[Name, SqlFeature] = {}
