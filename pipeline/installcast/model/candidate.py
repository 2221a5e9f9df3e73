"""What is stored of a candidate beside its bundle. Reading it loads no training code."""

import math
from typing import Annotated, Literal

import pydantic
from pydantic import BaseModel, BeforeValidator, PlainSerializer

from installcast.config.modelling import Training
from installcast.lake import Kind, Params
from installcast.metrics import CalibrationBin, Metrics
from installcast.model.fields import Field
from installcast.model.terms import Cross
from installcast.schema.roles import Task
from installcast.schema.split import Split

# JSON has no NaN, so it is stored as null.
_MaybeNan = Annotated[
    float,
    BeforeValidator(lambda value: math.nan if value is None else value),
    PlainSerializer(lambda value: value if math.isfinite(value) else None),
]


class CandidateParams(Params, frozen=True):
    vertical: str
    training: Training
    fields: tuple[Field, ...]
    noisy: list[str]
    own_crosses: tuple[Cross, ...]  # hand-crafted, and those that synthesized features bring
    crosses: dict[Task, list[Cross]]  # from the pool, for each task that has enough examples
    pool_version: str | None
    # Format 1's first release weighted sampled negatives up, so its sampled candidates are stale and no others.
    sampling: Literal["offset"] | None = pydantic.Field(None, exclude_if=lambda value: value is None)


class Penalty(BaseModel, frozen=True):
    l2: tuple[float, ...]  # one for each term of the step
    l1: float = 0


class Trial(BaseModel, frozen=True):
    step: int
    l2: float  # the geometric mean over the terms
    l1: float
    per_field: bool
    log_loss: _MaybeNan
    auc: _MaybeNan
    overfit: _MaybeNan
    chosen: bool = False


class UserMetrics(Metrics, frozen=True):
    """Of the gate rows of one kind of user."""

    share: float  # of the traffic


class MetricsByPart(BaseModel, frozen=True):
    """All but `train` are of the gate rows."""

    train: Metrics
    step_1: Metrics
    test: Metrics
    calibration: list[CalibrationBin]
    users: dict[Literal["known", "new"], UserMetrics] = {}  # a known user has training rows


class TrainedTask(MetricsByPart, frozen=True):
    rows: int
    positives: int
    negative_rate: float
    days: list[str]
    split: Split | None = None  # the first release split by user, and did not store it
    from_global: bool
    weights: int
    crosses: list[Cross]
    penalties: list[Penalty]
    trials: list[Trial]


class Candidate(BaseModel, frozen=True):
    bundle: str  # its folder
    tasks: dict[Task, TrainedTask]


CANDIDATES = Kind("candidate", CandidateParams, Candidate, ("bundle",))
