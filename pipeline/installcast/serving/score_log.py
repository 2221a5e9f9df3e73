"""Writing what the ranker served to the workspace, off the request's path."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import UTC, date, datetime
from itertools import groupby
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from installcast.lake.storage import Storage
from installcast.schema.days import SECONDS_PER_DAY, epoch_seconds
from installcast.schema.score_log import folder_of
from installcast.serving.messages import Ranking, Scores

logger = logging.getLogger(__name__)

MAX_WAITING_ROWS = 200_000
_SCHEMA = pa.schema(
    [
        ("time", pa.timestamp("us", "UTC")),
        *((name, pa.string()) for name in ("request_id", "bucket", "ad", "model_version")),
        *((name, pa.float64()) for name in ("pctr", "pcvr", "value")),
        ("place", pa.int32()),
        *((name, pa.float64()) for name in ("bid", "ecpm", "price")),
        ("explored", pa.bool_()),
        ("propensity", pa.float64()),
    ]
)
_NO_AUCTION = (None,) * 6
_HOUR = 3600 * 10**6

Record = tuple[Any, ...]  # in the order of `_SCHEMA`


class ScoreLog:
    """Rows wait in memory, and a thread writes them. When too many wait, new ones are dropped and counted."""

    def __init__(self, storage: Storage, seconds: float, day: date | None = None) -> None:
        """A ranker that replays a `day` dates its rows on that day."""
        self.problem: str | None = None
        self.on_drop: Callable[[int], None] = lambda rows: None
        self._storage, self._seconds = storage, seconds
        self._shift = 0.0 if day is None else epoch_seconds(day) - time.time() // SECONDS_PER_DAY * SECONDS_PER_DAY
        self._waiting: list[Record] = []
        self._closed, self._lock, self._due = False, threading.Lock(), threading.Event()
        self._writer = threading.Thread(target=self._keep_writing, name="score log", daemon=True)
        self._writer.start()

    def ranked(self, request_id: str | None, ranking: Ranking) -> None:
        request, propensity = (self._now(), request_id, ranking.bucket), ranking.propensity
        records: list[Record] = []
        for place, ad in enumerate(ranking.ads, start=1):
            auction = (place, ad.bid, ad.ecpm, ad.price, ranking.explored, propensity if place == 1 else None)
            records.append((*request, ad.id, ad.model_version, ad.pctr, ad.pcvr, ad.value, *auction))
        self._add(records)

    def scored(self, request_id: str, scores: Scores) -> None:
        request = (self._now(), request_id, scores.bucket)
        self._add([(*request, ad.id, ad.model_version, ad.pctr, ad.pcvr, ad.value, *_NO_AUCTION) for ad in scores.ads])

    def close(self) -> None:
        """Write all that waits. Later rows are dropped."""
        with self._lock:
            self._closed = True
        self._due.set()
        self._writer.join()

    def _now(self) -> int:
        return int((time.time() + self._shift) * 1e6)

    def _add(self, records: list[Record]) -> None:
        with self._lock:
            if self._closed or len(self._waiting) + len(records) > MAX_WAITING_ROWS:
                self.on_drop(len(records))
                return
            self._waiting += records
            if len(self._waiting) > MAX_WAITING_ROWS // 4 and not self.problem:
                self._due.set()

    def _keep_writing(self) -> None:
        last = False
        while not last:
            self._due.wait(self._seconds)
            self._due.clear()
            last = self._closed
            self._write_waiting()
        if self._waiting:
            logger.error("%s; %s rows are lost", self.problem, f"{len(self._waiting):,}")
            self.on_drop(len(self._waiting))

    def _write_waiting(self) -> None:
        """Rows leave the queue only once they are stored, so a store that fails for a while loses none."""
        try:
            for hour, of_hour in groupby(self._waiting.copy(), lambda record: record[0] // _HOUR):
                records = list(of_hour)
                self._write(datetime.fromtimestamp(hour * 3600, UTC), records)
                with self._lock:
                    del self._waiting[: len(records)]
        except Exception as error:  # whatever is wrong with the store, ads must be served
            self.problem = f"cannot write the score log: {error}"
        else:
            self.problem = None

    def _write(self, hour: datetime, records: list[Record]) -> None:
        table = pa.table(list(zip(*records, strict=True)), schema=_SCHEMA)
        with self._storage.scratch() as scratch:
            pq.write_table(table, file := scratch / "scores.parquet", compression="zstd")
            self._storage.upload(f"{folder_of(hour.date())}/hour={hour:%H}/{uuid4().hex}.parquet", file)
