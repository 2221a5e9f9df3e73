"""What the ranker is asked and what it answers, alike in Python and over HTTP."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StrictInt, StrictStr, ValidationError

from installcast.config.serving import MAX_K
from installcast.schema.errors import InputError
from installcast.schema.roles import Task

# Values are checked where they are read, so that columns which no model uses cost nothing.
Columns = Annotated[
    dict[str, Any],
    Field(json_schema_extra={"additionalProperties": {"type": ["string", "number", "boolean", "null"]}}),
]
Ad = Annotated[StrictStr | StrictInt | Columns, Field(union_mode="left_to_right")]
Money = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid")


class OutsideCandidate(_Message):
    """An ad that another system has valued."""

    id: StrictStr | StrictInt
    ecpm: Money


class ScoreRequest(_Message):
    features: Columns = Field(description="The user, supply and context, under the column names of the logs.")
    ads: list[Ad] | None = Field(None, description="Ids from the ads table, or objects with the ads' columns.")
    time: datetime | None = Field(None, description="By default the log's time column among the features, or now.")


class RankRequest(ScoreRequest):
    k: Annotated[int, Field(ge=1, le=MAX_K)] | None = Field(None, description="By default serving.top_k.")
    reserve_ecpm: Money | None = Field(None, description="By default serving.reserve_ecpm.")
    outside: tuple[OutsideCandidate, ...] = ()


@dataclass(slots=True)
class ShadowScore:
    pctr: float | None
    pcvr: float | None
    model_version: str


@dataclass(slots=True)
class ScoredAd:
    """A probability is empty where no model of its task is served."""

    id: str | None
    pctr: float | None
    pcvr: float | None
    model_version: str
    shadow: dict[str, ShadowScore] = field(default_factory=dict)


@dataclass(slots=True)
class RankedAd:
    """`bid` and `price` are for a click or completed view; for an outside candidate, a thousand impressions."""

    id: str | None
    position: int | None  # among the request's own `ads`, where those are objects
    pctr: float | None
    pcvr: float | None
    bid: float
    ecpm: float
    model_version: str | None
    price: float = 0.0
    outside: bool = False
    shadow: dict[str, ShadowScore] = field(default_factory=dict)


@dataclass(slots=True)
class Scores:
    ads: list[ScoredAd]
    bucket: str
    unknown_fields: list[str]


@dataclass(slots=True)
class Ranking:
    ads: list[RankedAd]
    bucket: str
    unknown_fields: list[str]
    skipped: list[str]  # of the ads asked for, those that have no bid


@dataclass(slots=True)
class Contribution:
    fields: tuple[str, ...]
    values: tuple[str | float | None, ...]
    known: bool
    step: int
    weight: float


@dataclass(slots=True)
class Explanation:
    """probability = sigmoid(intercept + the sum of the terms' weights). The largest terms come first."""

    probability: float
    intercept: float
    terms: list[Contribution]


@dataclass(slots=True)
class ExplainedAd:
    id: str | None
    model_version: str
    tasks: dict[Task, Explanation]


@dataclass(slots=True)
class Explanations:
    ads: list[ExplainedAd]
    bucket: str
    unknown_fields: list[str]


def refusal(error: ValidationError) -> InputError:
    """The first fault of a request, as one line that names its place."""
    fault = error.errors(include_url=False, include_input=False)[0]
    place = fault["loc"]
    cause = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
    if place[-1:] == ("str",):
        place, cause = place[:-1], "expected an id" + (", or an object with the ad's columns" * (place[0] == "ads"))
    return InputError(f"{'.'.join(map(str, place))[:100] or 'request'}: {cause[0].lower()}{cause[1:]}")
