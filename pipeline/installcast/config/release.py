"""Settings of gates and promotion."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from installcast.config.section import Name, Section, Share

Factor = Annotated[float, Field(gt=1)]


class Gates(Section):
    days: PositiveInt = 3
    """The fewest days whose rows are judged, where there are that many."""
    confidence: Annotated[float, Field(ge=0.5, le=0.999)] = 0.99
    """Of each gate's interval. A gate fails when all of that lies beyond its limit."""
    min_positives: PositiveInt = 30
    """With fewer among the judged rows, the evidence is too little."""
    min_gain: Share = 0.002
    """The share of a constant's log loss that a model must save."""
    max_bias: Factor = 1.2
    """The limit on expected over actual positives, and on its inverse."""
    max_slice_bias: Factor = 1.5
    """The same for one value of a field."""
    max_new_campaign_bias: Factor = 2
    """The same for new campaigns, against the older ones' rate."""
    min_slice_share: Annotated[float, Field(ge=0.01, le=1)] = 0.05
    """The share of the traffic that a value needs for its bias to be judged."""
    max_loss_increase: NonNegativeFloat = 0.01
    """The share by which log loss may exceed the champion's."""
    max_n1_share: Annotated[float, Field(gt=0, le=1)] = 1
    """The limit on the share of the ads that the ranker's second step must score."""
    production: Literal["warn", "block"] = "warn"
    """What follows when a model is worse than the scores that the log holds."""


class Release(Section):
    promotion: Literal["automatic", "approval", "challenger"] = "automatic"
    """An accepted model becomes the champion, waits for a person, or serves the bucket `challenger`."""
    challenger_share: Share = 0
    """The share of users in that bucket. With 0 the challenger is scored in shadow."""
    max_auc_drop: Share = 0.03
    """A champion whose AUC falls by more raises an alert."""
    shift_days: Annotated[int, Field(ge=1, le=14)] = 3
    """After this many days in one direction, an alert is taken for a real change."""
    mlflow: bool = True
    """Whether models and releases are mirrored to MLflow."""
    mlflow_name: Name = "installcast"
    """MLflow's experiment, and the prefix of its registered models."""
    gates: Gates = Gates()
    """The limits that a model is held to."""
