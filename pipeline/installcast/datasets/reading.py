"""A window's stored examples as one compact table, with their labels."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from installcast.datasets.artifact import EXAMPLES, OUTCOME_TIME, SAMPLING_STEPS
from installcast.lake import Lake, Manifest
from installcast.model.encoding import split_dictionary
from installcast.schema.days import epoch_seconds, parse_day
from installcast.schema.mapped import is_worth_mapping, mapped, mapped_column
from installcast.schema.roles import STREAMS

_THREADS, _CELLS_AT_ONCE = 4, 10_000_000  # for each thread
_ROWS_LABELLED_AT_ONCE = 500_000
_ONE_READER = threading.Lock()


@dataclass(frozen=True)
class _Window:
    """The days' files, and which of their rows count. Times are seconds since the epoch."""

    examples: tuple[Path, ...]
    labels: tuple[Path, ...]  # none where an earlier release stored the window whole, with a column of labels
    negative_rates: tuple[tuple[str, float], ...]
    arrived_from: float
    happened_until: float
    outcome_times: bool


def read_examples(lake: Lake, manifest: Manifest) -> pa.Table:
    """In the order of `row_key`."""
    stored, params = EXAMPLES.result(manifest), EXAMPLES.params(manifest)
    window = _Window(
        examples=tuple(lake.paths([manifest], "examples")),
        labels=tuple(lake.paths([manifest], "labels")),
        negative_rates=tuple(stored.sampling.items()),
        arrived_from=epoch_seconds(parse_day(stored.days[0])) if stored.days else np.inf,
        happened_until=stored.mature_until if params.late_labels == "matured" else np.inf,
        outcome_times=params.outcome_wait_days is not None,
    )
    with _ONE_READER:
        return _read(window)


def seconds_of(times: pa.Array | pa.ChunkedArray) -> NDArray[np.float64]:
    return np.asarray(times.to_numpy().astype("datetime64[us]", copy=False).view(np.int64) / 1e6)


@lru_cache(len(STREAMS))  # a run trains and gates every vertical on one table a task, whose files never change
def _read(window: _Window) -> pa.Table:
    """Columns are read a few at a time, so the wide form is never in memory whole. A large table is mapped."""
    footers = {path: pq.read_metadata(path) for path in window.examples}
    names = [name for name in footers[window.examples[0]].schema.names if name not in ("example_id", "negative_rate")]

    def read_file(path: Path, chosen: Sequence[str]) -> pa.Table:
        with pq.ParquetFile(path, metadata=footers[path], read_dictionary=names, pre_buffer=False) as file:
            return file.read(chosen, use_threads=False)

    def read(chosen: Sequence[str]) -> dict[str, pa.Array]:
        pieces = [read_file(path, chosen) for path in footers]
        return {name: _joined([piece[name] for piece in pieces]) for name in chosen}

    def read_in_order(chosen: Sequence[str]) -> dict[str, pa.Array]:
        return {name: mapped_column(_reordered(column, order)) for name, column in read(chosen).items()}

    if window.labels:
        deciding = ["example_id", "row_key", "vertical", "arrival_time", "event_time"]
        days = _in_batches(read_file(path, deciding) for path in footers)
        order, labels = _labelled_rows(window, days)
    else:
        order, labels = np.argsort(read(["row_key"])["row_key"].to_numpy()), {}
    step = max(_CELLS_AT_ONCE // max(sum(footer.num_rows for footer in footers.values()), 1), 1)
    chosen = (names[first : first + step] for first in range(0, len(names), step))
    with ThreadPoolExecutor(min(pa.cpu_count(), _THREADS)) as pool:
        groups = (map if is_worth_mapping(len(order)) else pool.map)(read_in_order, chosen)
        return pa.table({name: column for group in groups for name, column in group.items()} | labels)


def _in_batches(days: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Small days together, since the window's outcomes are hashed anew for each table."""
    batch: list[pa.Table] = []
    for day in days:
        if batch and (sum(map(len, batch)) >= _ROWS_LABELLED_AT_ONCE or day.schema != batch[0].schema):
            yield pa.concat_tables(batch)
            batch = []
        batch.append(day)
    yield pa.concat_tables(batch)


def _labelled_rows(window: _Window, days: Iterable[pa.Table]) -> tuple[NDArray[np.intp], dict[str, pa.Array]]:
    """The positions of the window's rows, and their labels. A sampled day may repeat a positive row."""
    outcomes, rates = _outcomes(window.labels), dict(window.negative_rates)
    ids, parts = outcomes["example_id"].combine_chunks(), []
    for rows in days:
        found = pc.index_in(rows["example_id"].cast(pa.large_string()), value_set=ids).fill_null(-1).to_numpy()
        keys, kept = rows["row_key"].to_numpy(), np.ones(rows.num_rows, np.bool_)
        if rates:
            codes, verticals = split_dictionary(rows["vertical"])
            limits = np.array([rates.get(name, 1) for name in verticals.to_pylist()]) * SAMPLING_STEPS
            kept &= (found >= 0) | (keys % SAMPLING_STEPS < limits[codes])
        kept &= seconds_of(rows["arrival_time"]) >= window.arrived_from
        kept &= seconds_of(rows["event_time"]) <= window.happened_until
        parts.append((found, keys, kept))
    found, keys, kept = map(np.concatenate, zip(*parts, strict=True))
    places = np.flatnonzero(kept)
    order = mapped(places[np.unique(keys[places], return_index=True)[1] if rates else np.argsort(keys[places])])
    found, labels = found[order], {}
    if window.outcome_times:
        labels[OUTCOME_TIME] = mapped_column(outcomes[OUTCOME_TIME].take(pa.array(found, mask=found < 0)))
    return order, labels | {"label": pa.array(found >= 0)}


def _outcomes(paths: Sequence[Path]) -> pa.Table:
    """The earliest first."""
    schema = pa.schema({"example_id": pa.large_string(), OUTCOME_TIME: pa.timestamp("us")})
    tables = []
    for path in paths:
        with pq.ParquetFile(path) as file:
            tables.append(file.read(use_threads=False).cast(schema))
    return pa.concat_tables(tables).sort_by(OUTCOME_TIME)


def _joined(pieces: list[pa.ChunkedArray]) -> pa.Array:
    """A feature is stored as empty text for the days before its first snapshot, even if it is a number."""
    kind = next((piece.type for piece in pieces if piece.null_count < len(piece)), pieces[0].type)
    chunks = [piece.chunks if piece.type == kind else [pa.nulls(len(piece), kind)] for piece in pieces]
    return pa.chunked_array([chunk for piece in chunks for chunk in piece], kind).combine_chunks()


def _reordered(column: pa.Array, order: NDArray[np.intp]) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        narrowest = next(kind for kind in (np.int8, np.int16, np.int32) if len(column.dictionary) < np.iinfo(kind).max)
        indices = column.indices.cast(pa.from_numpy_dtype(narrowest), safe=False)
        column = pa.DictionaryArray.from_arrays(indices, column.dictionary, safe=False)
    return column.take(order)
