"""Settings of gates and promotion."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from installcast.config.section import Name, Section, Share

Factor = Annotated[float, Field(gt=1)]


class Gates(Section):
    days: PositiveInt = 3
    confidence: Annotated[float, Field(ge=0.5, le=0.999)] = 0.99
    min_positives: PositiveInt = 30
    min_gain: Share = 0.002
    max_bias: Factor = 1.2
    max_slice_bias: Factor = 1.5
    max_new_campaign_bias: Factor = 2
    min_slice_share: Annotated[float, Field(ge=0.01, le=1)] = 0.05
    max_loss_increase: NonNegativeFloat = 0.01
    max_n1_share: Annotated[float, Field(gt=0, le=1)] = 1
    production: Literal["warn", "block"] = "warn"


class Release(Section):
    promotion: Literal["automatic", "approval", "challenger"] = "automatic"
    challenger_share: Share = 0
    max_auc_drop: Share = 0.03
    shift_days: Annotated[int, Field(ge=1, le=14)] = 3
    mlflow: bool = True
    mlflow_name: Name = "installcast"
    gates: Gates = Gates()
