"""The vendor feed's files: how they are partitioned and named, and when each one lands."""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from installcast.schema.errors import InputError
from installcast.simulator.files import Append, DayWriter, table_file
from installcast.simulator.scenario import Scenario

HOURLY_LOGS = ("impressions", "clicks")
MARKER = "_SUCCESS"
_EXPORT = "conversions"
_HOURS_PER_EXPORT = 12
_LATE_SHARE = 0.15
_EMPTY_PART_SHARE = 0.05
_HOUR = np.timedelta64(1, "h")


@dataclass(frozen=True)
class _Part:
    path: Path
    hours: range  # of the rows that it holds
    lands_at: np.datetime64


@dataclass(frozen=True)
class VendorFeed:
    """The logs as a real stack delivers them.

    With `until`, a time in UTC, only the files that have landed by then are written; writing again with a later time
    adds the rest. A larger `hours_per_file` gives fewer files of impressions and clicks.
    """

    hours_per_file: int = 1
    until: np.datetime64 | None = None

    def __post_init__(self) -> None:
        if self.hours_per_file < 1 or 24 % self.hours_per_file:
            raise InputError(f"cannot cut a day into files of {self.hours_per_file} hours: give a divisor of 24")

    def has_landed(self, moment: np.datetime64) -> bool:
        return self.until is None or bool(moment <= self.until)

    def writer(self, scenario: Scenario, folder: Path, log: str, time_column: str) -> DayWriter:
        @contextmanager
        def open_day(day: int) -> Iterator[Append]:
            day_folder = folder / log / f"dt={scenario.date(day)}"
            parts = _exports(scenario, folder, day) if log == _EXPORT else self._parts(scenario, day_folder, log, day)
            landed = [part for part in parts if self.has_landed(part.lands_at)]
            with ExitStack() as stack:
                files = [(part.hours, stack.enter_context(table_file(part.path))) for part in landed]

                def append(table: pa.Table) -> None:
                    hours = (table[time_column].to_numpy() - scenario.midnight(day)) // _HOUR
                    # A provider's export does not say when a row reached it.
                    table = table.drop_columns(time_column) if log == _EXPORT else table
                    for held, file in files:
                        file.append(table.filter((held.start <= hours) & (hours < held.stop)))

                yield append
            if log != _EXPORT and landed == parts:
                (day_folder / MARKER).touch()

        return open_day

    def _parts(self, scenario: Scenario, day_folder: Path, log: str, day: int) -> list[_Part]:
        """A job writes each hour as it ends, or 1 to 3 hours late, and now and then an empty part beside it."""
        random, parts = scenario.random("parts", log, day), []
        step = self.hours_per_file if log in HOURLY_LOGS else 24
        for hour in range(0, 24, step):
            folder = day_folder / f"hour={hour:02d}" if log in HOURLY_LOGS else day_folder
            job = uuid.UUID(bytes=random.bytes(16), version=4)
            delay = random.integers(1, 4) if random.random() < _LATE_SHARE else 0
            lands_at = scenario.midnight(day) + (hour + step + delay) * _HOUR
            # Every day starts with one, so that the smallest feed has empty parts too.
            empty = [range(0)] if random.random() < _EMPTY_PART_SHARE or (hour == 0 and step < 24) else []
            for number, hours in enumerate([*empty, range(hour, hour + step)]):
                parts.append(_Part(folder / f"part-{number:05d}-{job}-c000.snappy.parquet", hours, lands_at))
        return parts


def _exports(scenario: Scenario, folder: Path, day: int) -> list[_Part]:
    """The provider's files land 1 to 3 hours late, every third day's last one a day later still, and with no marker."""
    random, parts = scenario.random("exports", day), []
    for hour in range(0, 24, _HOURS_PER_EXPORT):
        end = hour + _HOURS_PER_EXPORT
        delay = random.integers(1, 4) + (24 if day % 3 == 1 and end == 24 else 0)
        path = folder / "installs" / f"installs_{scenario.date(day)}_{hour:02d}_{random.bytes(4).hex()}.csv.gz"
        parts.append(_Part(path, range(hour, end), scenario.midnight(day) + (end + delay) * _HOUR))
    return parts
