"""What is stored of a candidate beside its bundle. Reading it loads no training code."""

import math
from datetime import date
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
    # The rest are as in `ModelInputs`, for the joint method alone.
    banned: tuple[Cross, ...] = pydantic.Field((), exclude_if=lambda value: not value)
    user: Field | None = pydantic.Field(None, exclude_if=lambda value: value is None)
    user_columns: int = pydantic.Field(1, exclude_if=lambda value: value == 1)
    lag_days: int | None = pydantic.Field(None, exclude_if=lambda value: value is None)


class Penalty(BaseModel, frozen=True):
    l2: tuple[float, ...]  # one for each term of the step
    l1: float = 0


class TablePenalties(BaseModel, frozen=True):
    fields: tuple[str, ...]
    l2: dict[Literal["weights", "history", "count"], float]  # for each part that the table has


class JointPenalties(BaseModel, frozen=True):
    """The terms that a joint fit kept, with the penalties that it learnt for them."""

    tables: tuple[TablePenalties, ...]
    vectors: dict[str, tuple[float, ...]] = {}  # by field, one for each factor
    shift: float = 0  # of the intercept, for the longer history that served rows have
    half_life_days: float | None = None  # of the recency weights

    @property
    def rank(self) -> int:
        return max(map(len, self.vectors.values()), default=0)


class Choice(BaseModel, frozen=True):
    """Whether a joint fit has one of its optional parts, and why."""

    part: str
    kept: bool
    reason: str

    @property
    def summary(self) -> str:
        return f"{'kept' if self.kept else 'left out'}: {self.reason}"


class Chosen(BaseModel, frozen=True):
    """When, and on how many examples, a fit from nothing chose a joint model's terms."""

    day: date
    rows: int
    positives: int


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
    penalties: list[Penalty]  # of each step; a joint fit has none, and no trials
    trials: list[Trial]
    joint: JointPenalties | None = None
    rank: int = 0
    choices: list[Choice] = []
    chosen: Chosen | None = None


class Candidate(BaseModel, frozen=True):
    bundle: str  # its folder
    tasks: dict[Task, TrainedTask]


_ADDED = tuple(
    f"training.{name}" for name in ("max_rank", "history", "all_pairs_up_to", "half_life_days", "warm_start_days")
)
CANDIDATES = Kind("candidate", CandidateParams, Candidate, ("bundle",), added=_ADDED)
