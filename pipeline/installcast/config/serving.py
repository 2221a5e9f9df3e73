"""Settings of the ranker and its service."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from installcast.config.section import Section, Share

MAX_K = 100


class Serving(Section):
    top_k: Annotated[int, Field(ge=1, le=MAX_K)] = 3
    reserve_ecpm: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    folded_crosses: NonNegativeInt | None = None  # of each model, in the first pass; by default all
    bucket_salt: str = ""
    refresh_seconds: Annotated[PositiveFloat, Field(le=86_400)] = 10
    max_ads: PositiveInt = 10_000
    max_request_bytes: PositiveInt = 2_000_000
    exploration: Share = 0  # of the requests
    score_log: bool = False
    score_log_seconds: Annotated[PositiveFloat, Field(le=3600)] = 60  # between two writes
