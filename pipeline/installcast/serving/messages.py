"""What the ranker is asked and what it answers, alike in Python and over HTTP."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from itertools import islice
from typing import Annotated, Any, TypeVar
from uuid import UUID

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    StrictStr,
    ValidationError,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from installcast.config.serving import MAX_K
from installcast.schema.errors import InputError
from installcast.schema.roles import Task

LONGEST_ID = 500  # characters
_LONGEST_REQUEST_ID = 200
_PLAIN_KEYS = frozenset(("features", "k", "request_id"))
_KEYS_CHECKED = 20  # more than any message has


def built_in_value(value: object) -> object:
    """A data frame's cell as JSON could have carried it. What has no such form is returned as it is."""
    if type(value) in (int, float, bool):
        return value
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' own, which the ranker does not import
        return None
    if isinstance(value, np.floating):
        return float(str(value))  # a single's own digits, as a file would have them
    if isinstance(value, np.generic):
        value = (value.astype("datetime64[us]") if isinstance(value, np.datetime64) else value).item()
    if isinstance(value, Decimal):
        return format(value, "f") if value.is_finite() else None
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value) if isinstance(value, date | UUID) else value


def _as_id(given: object) -> object:
    value = built_in_value(given)
    return int(value) if isinstance(value, float) and value.is_integer() else value


# Values are checked where they are read, so that columns which no model uses cost nothing.
Columns = dict[str, Any]
_TextId = Annotated[StrictStr, Field(max_length=LONGEST_ID)]
_OtherId = SkipJsonSchema[Annotated[_TextId | StrictInt, BeforeValidator(_as_id)]]  # last, since it is the slowest
Id = Annotated[_TextId | StrictInt | _OtherId, Field(union_mode="left_to_right")]
Ad = Annotated[_TextId | StrictInt | Columns | _OtherId, Field(union_mode="left_to_right")]
Time = Annotated[
    StrictStr | StrictInt | float | datetime | None,
    BeforeValidator(lambda time: time if type(time) is datetime else built_in_value(time)),
]
Money = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid")


def _few_keys(given: Any, kind: type[BaseModel]) -> Any:
    """Each unknown key would get an error of its own, and only the first is reported."""
    if type(given) is not dict or len(given) <= _KEYS_CHECKED:
        return given
    return dict(islice(given.items(), _KEYS_CHECKED)) | {key: given[key] for key in kind.model_fields if key in given}


class _Part(_Message):
    @model_validator(mode="before")
    @classmethod
    def _with_few_keys(cls, given: Any) -> Any:
        return _few_keys(given, cls)


class OutsideCandidate(_Part):
    """An ad that another system has valued."""

    id: Id
    ecpm: Money


class ScoreRequest(_Message):
    features: Columns = Field(description="The user, supply and context, under the column names of the logs.")
    ads: Annotated[list[Ad], Field(fail_fast=True)] | None = Field(
        None, description="Ids from the ads table, or objects with the ads' columns."
    )
    time: Time = Field(None, description="By default the log's time column among the features, or now.")
    request_id: Annotated[StrictStr, Field(min_length=1, max_length=_LONGEST_REQUEST_ID)] | None = Field(
        None, description="Names the request in the score log, and fixes its draw where the ranker explores."
    )


class RankRequest(ScoreRequest):
    k: Annotated[int, Field(ge=1, le=MAX_K)] | None = Field(None, description="By default serving.top_k.")
    reserve_ecpm: Money | None = Field(None, description="By default serving.reserve_ecpm.")
    outside: tuple[OutsideCandidate, ...] = Field((), fail_fast=True)


class AdUpdate(_Part):
    columns: Columns = Field({}, description="New values, under the column names of the ads table.")
    paused: StrictBool | None = None
    reset: StrictBool = Field(False, description="First undo all earlier changes of this ad.")


class AdUpdates(_Message):
    ads: dict[str, AdUpdate] = Field(description="By id. One that the catalogue lacks is added.", fail_fast=True)


Message = TypeVar("Message", bound=_Message)
# The fields of a `RankRequest`, in order.
RankParts = tuple[Columns, list[Ad] | None, Time, str | None, int | None, float | None, tuple[OutsideCandidate, ...]]


@dataclass(slots=True)
class ShadowScore:
    pctr: float | None
    pcvr: float | None
    model_version: str
    value: float | None = None


@dataclass(slots=True)
class ScoredAd:
    """A probability is empty where no model of its task is served."""

    id: str | None
    pctr: float | None
    pcvr: float | None
    model_version: str
    shadow: dict[str, ShadowScore] = field(default_factory=dict)
    value: float | None = None  # the expected revenue of a click


@dataclass(slots=True)
class RankedAd:
    """`bid` and `price` are for a click or completed view, a CPI ad's install, or else a thousand impressions."""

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
    value: float | None = None  # the expected revenue of a click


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
    skipped_reasons: dict[str, str] = field(default_factory=dict)
    explored: bool = False
    propensity: float | None = None  # the chance that this request had of putting the first ad first


@dataclass(slots=True)
class Contribution:
    """Of kind `factors`, it is the first field's vector times the sum of the others', which are the ad's."""

    fields: tuple[str, ...]
    values: tuple[str | float | None, ...]
    known: bool
    step: int
    weight: float
    kind: str = "table"
    group: str = "other"  # or ad, audience, placement or match
    effect: float = 0.0  # its weight less that of the average ad


@dataclass(slots=True)
class Explanation:
    """probability = sigmoid(intercept + the sum of the terms' weights). The largest terms come first."""

    probability: float
    intercept: float
    terms: list[Contribution]
    average: float = 0.0  # the probability of the average ad that the model learnt from
    groups: dict[str, float] = field(default_factory=dict)  # by how much each multiplies the odds of `average`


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


def checked(given: Message | Mapping[str, Any], kind: type[Message], most_ads: int, setting: str | None) -> Message:
    """Ads are counted before any is looked at, so that a refusal costs less than an answer."""
    parts = given if type(given) is dict or isinstance(given, Mapping) else getattr(given, "__dict__", {})
    try:
        if "ads" in parts or "outside" in parts:
            _count_ads(parts, most_ads, setting)
        if type(given) is kind:
            return given
        message: Message = kind.__pydantic_validator__.validate_python(_few_keys(given, kind))
    except ValidationError as error:
        raise _refusal(error) from None
    if "ads" in parts:
        _count_ads(message.__dict__, most_ads, setting)  # an iterator had no length
    return message


def rank_parts(given: RankRequest | Mapping[str, Any], most_ads: int, setting: str) -> RankParts:
    """As `checked`. The commonest request needs no model built, which would take a tenth of its time."""
    if type(given) is dict and _PLAIN_KEYS.issuperset(given) and type(features := given.get("features")) is dict:
        k, name = given.get("k"), given.get("request_id")
        if (k is None or (type(k) is int and 0 < k <= MAX_K)) and (
            name is None or (type(name) is str and 0 < len(name) <= _LONGEST_REQUEST_ID and name.isascii())
        ):
            try:
                "".join(features)  # the quickest test that all names are text
            except TypeError:
                pass
            else:
                return features, None, None, name, k, None, ()
    own = checked(given, RankRequest, most_ads, setting)
    return own.features, own.ads, own.time, own.request_id, own.k, own.reserve_ecpm, own.outside


def _count_ads(parts: Mapping[str, Any], most: int, setting: str | None) -> None:
    for key in ("ads", "outside"):
        if (ads := parts.get(key)) is not None and isinstance(ads, list | tuple | dict) and len(ads) > most:
            raise InputError(f"{key}: more than {most:,}{f', which is {setting}' if setting else ''}")


_IN_JSON_TERMS = {
    "extra_forbidden": "unknown key",
    **dict.fromkeys(("model_type", "dict_type"), "input should be an object"),
    **dict.fromkeys(("list_type", "tuple_type"), "input should be a valid array"),
}


def _refusal(error: ValidationError) -> InputError:
    """The first fault of a request, as one line that names its place."""
    fault = error.errors(include_url=False, include_input=False)[0]
    place, cause = fault["loc"], _IN_JSON_TERMS.get(fault["type"], fault["msg"])
    if place[-1:] in (("str",), ("constrained-str",)) and fault["type"] != "extra_forbidden":
        expected = {"ads": "an id, or an object with the ad's columns", "time": "a time"}.get(str(place[0]), "an id")
        expected = f"an id of {LONGEST_ID} characters at most" if fault["type"] == "string_too_long" else expected
        place, cause = place[:-1], f"expected {expected}"
    return InputError(f"{'.'.join(map(str, place))[:100] or 'request'}: {cause[0].lower()}{cause[1:]}")
