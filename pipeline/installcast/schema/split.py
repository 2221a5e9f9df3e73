"""How examples are divided between training, tuning and the gates."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

SplitBy = Literal["time", "row", "user"]


class Split(BaseModel, frozen=True):
    """As it is asked for, or as it came out: a log whose times cannot be split is split by row."""

    by: SplitBy = "time"
    seed: int = 0
    held_out_from: datetime | None = None  # in UTC; when asked for, no earlier row is held out
