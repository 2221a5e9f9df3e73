"""Settings of business metrics and A/B analysis."""

from datetime import date
from typing import Annotated, Self

from pydantic import Field, model_validator

from installcast.config.section import Section, SettingError, Share


class Experiments(Section):
    window_days: Annotated[int, Field(ge=1, le=366)] = 28
    """How many days the metrics cover."""
    tolerance: Annotated[float, Field(ge=0, le=10)] = 0.1
    """A campaign is happy while its CPI is at most this share above its target."""
    payout: Share = 0
    """The share of spend that is paid out to publishers."""
    vertical_payouts: dict[str, Share] = {}
    """Shares that replace `payout` in the verticals named."""
    control: str = "control"
    """The bucket with which each other is compared."""
    shares: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = {}
    """Each bucket's planned size; only the ratios matter. By default they are as last released, or even."""
    start: date | None = None
    """The first day that comparisons count."""
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.95
    """Of the intervals, over all readings together."""

    @model_validator(mode="after")
    def _shares_include_control(self) -> Self:
        if self.shares and self.control not in self.shares:
            raise SettingError("shares", f"give the share of the control bucket, {self.control!r}, too")
        return self
