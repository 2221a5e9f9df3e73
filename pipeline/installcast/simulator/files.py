"""Tables to files, a chunk at a time. A file gets its name only once it is whole."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from installcast.simulator.scenario import Scenario

CHUNK_ROWS = 200_000

Append = Callable[[pa.Table], None]
DayWriter = Callable[[int], AbstractContextManager[Append]]


class TableFile:
    """A .csv, .csv.gz or .parquet file that grows by tables. Their times are in UTC."""

    def __init__(self, path: Path, stream: BinaryIO) -> None:
        self._suffix, self._stream = path.suffix, stream
        self._parquet: pyarrow.parquet.ParquetWriter | None = None

    def append(self, table: pa.Table) -> None:
        for start in range(0, max(1, len(table)), CHUNK_ROWS):
            (self._append_parquet if self._suffix == ".parquet" else self._append_csv)(table.slice(start, CHUNK_ROWS))

    def finish(self) -> None:
        if self._parquet is not None:
            self._parquet.close()

    def _append_parquet(self, table: pa.Table) -> None:
        table = _convert_times(table, lambda times: times.cast(pa.timestamp("s", "UTC")))
        if self._parquet is None:
            self._parquet = pyarrow.parquet.ParquetWriter(self._stream, table.schema)
        self._parquet.write_table(table)

    def _append_csv(self, table: pa.Table) -> None:
        options = pyarrow.csv.WriteOptions(
            include_header=self._stream.tell() == 0, batch_size=8192, quoting_style="none", quoting_header="none"
        )
        sink = pa.BufferOutputStream()
        pyarrow.csv.write_csv(_convert_times(table, _iso_text), sink, options)
        text = sink.getvalue()
        # Arrow's gzip stream is fixed at the slowest level, so each chunk becomes a gzip member of its own.
        self._stream.write(pa.Codec("gzip", compression_level=1).compress(text) if self._suffix == ".gz" else text)


@contextmanager
def table_file(path: Path) -> Iterator[TableFile]:
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.part")
    with unfinished.open("wb") as stream:
        file = TableFile(path, stream)
        try:
            yield file
        finally:
            file.finish()
    unfinished.replace(path)


def write_table(path: Path, table: pa.Table) -> None:
    with table_file(path) as file:
        file.append(table)


def file_a_day(scenario: Scenario, folder: Path, suffix: str) -> DayWriter:
    @contextmanager
    def open_day(day: int) -> Iterator[Append]:
        with table_file(folder / f"{scenario.date(day)}{suffix}") as file:
            yield file.append

    return open_day


class DailyLog:
    """A log that is written a day at a time. A row belongs to the day on which its `time_column` falls."""

    def __init__(self, scenario: Scenario, time_column: str, open_day: DayWriter) -> None:
        self._scenario, self._time_column, self._open_day = scenario, time_column, open_day
        self._waiting: defaultdict[int, list[pa.Table]] = defaultdict(list)

    @contextmanager
    def open(self, day: int) -> Iterator[Append]:
        """Yield a function that takes rows of `day` or later. It writes one table while the caller makes the next."""
        with self._open_day(day) as append, ThreadPoolExecutor(1) as thread:
            writing = thread.submit(lambda: None)

            def add(table: pa.Table) -> None:
                nonlocal writing
                writing.result()
                writing = thread.submit(lambda: append(self._due(day, table)))

            yield add
            writing.result()

    def _due(self, day: int, table: pa.Table) -> pa.Table:
        """Hold back the rows of later days, and return all that belongs to `day`."""
        days = (table[self._time_column].to_numpy() - self._scenario.midnight(0)) // np.timedelta64(1, "D")
        for later in np.unique(days[days > day]).tolist():
            self._waiting[later].append(table.filter(days == later))
        return pa.concat_tables([*self._waiting.pop(day, []), table.filter(days == day)])


def _convert_times(table: pa.Table, convert: Callable[[pa.ChunkedArray], pa.ChunkedArray]) -> pa.Table:
    columns = [convert(column) if pa.types.is_timestamp(column.type) else column for column in table.columns]
    return pa.table(columns, names=table.column_names)


def _iso_text(times: pa.ChunkedArray) -> pa.ChunkedArray:
    """2026-03-02T09:30:00Z, many times faster than by strftime."""
    return pc.binary_replace_slice(pc.binary_replace_slice(times.cast(pa.string()), 10, 11, "T"), 19, 19, "Z")
