"""Settings of the features that are made from history."""

from typing import Annotated

from pydantic import Field, PositiveFloat

from installcast.config.section import Name, Section


class Feature(Section):
    enabled: bool = True
    """Whether it is built, where the logs allow it."""


class AdInterests(Feature):
    text: list[str] = []
    """The ads table's columns with the creative's and the landing page's text."""
    category: str = "category"
    """The ads table's column whose values are the topics."""
    half_life_days: PositiveFloat = 7
    """After how long an event counts half."""


class SearchInterests(Feature):
    half_life_days: PositiveFloat = 7
    """After how long a search counts half."""


class ClickFeedback(Feature):
    by: list[str] = []
    """`user`, or fields listed under `features`, whose past rates become fields."""
    buckets: Annotated[int, Field(ge=2, le=255)] = 16
    """Into how many ranges a past rate is put."""


class Lookalikes(Feature):
    segments: str | None = None
    """The users table's column that lists a user's segments, separated by `|`."""


class SqlFeature(Feature):
    file: str
    """The query, relative to the settings."""
    key: str = "user"
    """What its rows describe: `user`, or a field listed under `features`."""


class Synthesized(Section):
    window_days: Annotated[int, Field(ge=1, le=366)] = 28
    """How many days of history a feature reads."""
    lag_days: Annotated[int, Field(ge=1, le=366)] = 1
    """How old the newest history is that a request can know."""
    ad_interests: AdInterests = AdInterests()
    """Each user's favourite topic, from the ads that they clicked."""
    search_interests: SearchInterests = SearchInterests()
    """Each user's topics, from their searches."""
    install_propensity: Feature = Feature()
    """How often each user installs apps without an ad."""
    click_feedback: ClickFeedback = ClickFeedback()
    """Past traffic, CTR and CVR of users or of fields' values."""
    lookalikes: Lookalikes = Lookalikes()
    """How much each user resembles those who converted."""
    app_activity: Feature = Feature()
    """The kinds of app that each user opens, and how often."""
    sql: dict[Name, SqlFeature] = {}
    """Features of your own, by name."""
