"""What an analysis holds. A figure is None where the logs lack its columns or its denominator is 0."""

from datetime import date
from typing import Literal

from pydantic import BaseModel

from installcast.attribution import LagCurve

Outcome = Literal["promote", "reject", "too_early"]
METRIC_NAMES = {
    "spend": "spend per user",
    "cpm": "CPM",
    "ctr": "CTR",
    "cvr": "CVR",
    "yield_rate": "yield",
    "cpc": "CPC",
    "cpi": "CPI",
    "happy_spend": "happy spend",
}


class Metrics(BaseModel, frozen=True):
    """The business metrics of a slice of traffic. Projected figures count the installs that are still to come."""

    vertical: str | None = None
    campaign: str | None = None
    bucket: str | None = None
    day: date | None = None

    impressions: int | None = None
    clicks: int | None = None
    installs: int | None = None
    spend: float | None = None
    revenue: float | None = None
    cpm: float | None = None
    ctr: float | None = None
    cvr: float | None = None
    yield_rate: float | None = None
    cpc: float | None = None
    cpi: float | None = None
    target_cpi: float | None = None
    efficiency: float | None = None
    campaigns: int | None = None  # those that can be judged: they have spend and a target
    happy_campaigns: int | None = None
    happy_spend: float | None = None

    projected_installs: float | None = None
    projected_cvr: float | None = None
    projected_cpi: float | None = None
    projected_efficiency: float | None = None
    projected_happy_campaigns: int | None = None
    projected_happy_spend: float | None = None


class EfficiencyBin(BaseModel, frozen=True):
    """Campaigns with low < efficiency <= high. The last bin has no `high`, and holds those with no install too."""

    bucket: str | None = None
    low: float
    high: float | None
    campaigns: int
    spend: float
    projected_campaigns: int
    projected_spend: float


class Lift(BaseModel, frozen=True):
    """treatment / control - 1, on projected installs, with bounds that hold however often they are read."""

    metric: str  # a key of METRIC_NAMES
    lift: float | None
    low: float | None
    high: float | None
    direction: Literal["up", "down", "unclear"]
    decides: bool = False
    control: float | None = None  # the figures compared; the first release did not store them
    treatment: float | None = None


class SampleRatio(BaseModel, frozen=True):
    """Whether users fell into the two buckets as planned. Shares are the treatment's, of the two together."""

    control_users: int
    treatment_users: int
    users_in_both: int
    expected_share: float
    observed_share: float
    p_value: float
    mismatch: bool


class Comparison(BaseModel, frozen=True):
    """A bucket against the control, where and while both were served. With no `vertical`, all verticals together."""

    bucket: str
    vertical: str | None
    first_day: date
    last_day: date
    control: Metrics
    treatment: Metrics
    lifts: list[Lift]
    sample_ratio: SampleRatio
    verdict: Outcome
    reason: str


class Analysis(BaseModel, frozen=True):
    first_day: date
    day: date  # UNDATED for a log with no time
    tolerance: float
    confidence: float
    control: str
    overall: Metrics
    verticals: list[Metrics]
    buckets: list[Metrics]
    days: list[Metrics]  # by the day served; no happiness
    campaigns: list[Metrics]  # largest first
    bucket_campaigns: list[Metrics]
    histogram: list[EfficiencyBin]  # of all traffic, then of each bucket
    lag: LagCurve | None  # from click to reported install
    comparisons: list[Comparison]  # for each bucket, all verticals first
    notes: list[str]  # what is missing or left out
