"""Settings of business metrics and A/B analysis."""

from datetime import date
from typing import Annotated, Self

from pydantic import Field, model_validator

from installcast.config.section import Section, SettingError, Share


class Experiments(Section):
    window_days: Annotated[int, Field(ge=1, le=366)] = 28
    tolerance: Annotated[float, Field(ge=0, le=10)] = 0.1  # a campaign is happy up to this far above its target CPI
    payout: Share = 0  # of spend
    vertical_payouts: dict[str, Share] = {}
    control: str = "control"
    shares: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = {}  # only their ratios matter
    start: date | None = None
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.95

    @model_validator(mode="after")
    def _shares_include_control(self) -> Self:
        if self.shares and self.control not in self.shares:
            raise SettingError("shares", f"give the share of the control bucket, {self.control!r}, too")
        return self
