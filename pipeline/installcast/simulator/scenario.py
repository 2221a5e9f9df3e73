"""What to simulate, and the random streams that follow from it."""

import datetime
import zlib
from dataclasses import dataclass
from typing import Literal

import numpy as np

from installcast.schema.errors import InputError

MAX_DAYS = 3_650
MAX_IMPRESSIONS_PER_DAY = 100_000_000
_FULL_SIZE_TRAFFIC = 20_000
_WEEKLY_TRAFFIC = (0.95, 0.93, 0.93, 0.95, 1.0, 1.12, 1.12)  # from Monday


@dataclass(frozen=True)
class Scenario:
    """A marketplace and some days of its traffic.

    The marketplace does not depend on `days`, so a longer scenario continues a shorter one.
    """

    seed: int = 0
    start: datetime.date = datetime.date(2026, 3, 2)
    days: int = 14
    impressions_per_day: int = 20_000
    planted: bool = True
    file_format: Literal["csv", "parquet"] = "csv"
    history: bool = True
    drift: bool = False
    revenue: bool = False  # purchases have amounts
    slots: int = 1  # on a page; the lower ones are clicked less
    # Installs of users with no id come only as counts, and their CVR is this many times what it would have been.
    unmatched_cvr: float | None = None

    def __post_init__(self) -> None:
        if self.seed < 0:
            raise InputError(f"cannot simulate with seed {self.seed}: give 0 or more")
        if not 1 <= self.days <= MAX_DAYS:
            raise InputError(f"cannot simulate {self.days:,} days: give 1 to {MAX_DAYS:,}")
        if not 1 <= self.impressions_per_day <= MAX_IMPRESSIONS_PER_DAY:
            raise InputError(
                f"cannot simulate {self.impressions_per_day:,} impressions a day: give 1 to {MAX_IMPRESSIONS_PER_DAY:,}"
            )
        if self.file_format not in ("csv", "parquet"):
            raise InputError(f"cannot write simulated logs as {self.file_format!r}: give 'csv' or 'parquet'")

    def date(self, day: int) -> datetime.date:
        """The date of a day, counting from 0."""
        return self.start + datetime.timedelta(days=day)

    def midnight(self, day: int) -> np.datetime64:
        """The first second of a day, in UTC."""
        return np.datetime64(self.date(day), "s")

    def impressions(self, day: int) -> int:
        """How many are served on a day. With `drift`, weekends are busier."""
        share = _WEEKLY_TRAFFIC[self.date(day).weekday()] if self.drift else 1
        return min(round(share * self.impressions_per_day), MAX_IMPRESSIONS_PER_DAY)

    def scaled(self, full_size: int) -> int:
        """Shrink a count of cities, apps or the like for light traffic, so that values still recur."""
        return round(full_size * min(1.0, max(0.1, self.impressions_per_day / _FULL_SIZE_TRAFFIC)))

    def random(self, *purpose: str | int) -> np.random.Generator:
        """A stream for one purpose: drawing more from it moves neither its earlier draws nor any other stream."""
        return np.random.default_rng([self.seed, *(zlib.crc32(str(part).encode()) for part in purpose)])
