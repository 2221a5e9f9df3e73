"""Settings of the ranker and its service."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from installcast.config.section import Section, Share

MAX_K = 100


class Serving(Section):
    top_k: Annotated[int, Field(ge=1, le=MAX_K)] = 3
    """How many winners an auction has, unless the request says."""
    reserve_ecpm: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    """The reserve price, unless the request says."""
    folded_crosses: NonNegativeInt | None = None
    """How many of each model's crosses the ranker's first pass takes. By default it takes all."""
    bucket_salt: str = ""
    """Change it to draw users into A/B buckets afresh."""
    refresh_seconds: Annotated[PositiveFloat, Field(le=86_400)] = 10
    """How often the ranker looks for a new champion or table."""
    max_ads: PositiveInt = 10_000
    """The most ads in one request."""
    max_request_bytes: PositiveInt = 2_000_000
    """The largest body of a request."""
    exploration: Share = 0
    """The share of requests in which uncertain ads get a random chance."""
    score_log: bool = False
    """Whether the ranker writes what it served to the workspace."""
    score_log_seconds: Annotated[PositiveFloat, Field(le=3600)] = 60
    """The time between two of those writes."""
