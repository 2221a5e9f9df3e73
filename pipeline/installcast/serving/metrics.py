"""What the service says of itself: its health, and Prometheus metrics."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cache
from typing import Literal

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from installcast.schema.days import SECONDS_PER_DAY, UNDATED, day_key, epoch_seconds
from installcast.serving.messages import Explanations, Ranking, Scores
from installcast.serving.ranker import Ranker

SHARED_COUNTERS = "PROMETHEUS_MULTIPROC_DIR"
_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 1)
_PROBABILITIES = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75)


@dataclass
class ServedModel:
    vertical: str
    bucket: str
    version: str
    day: str


@dataclass
class Health:
    """`degraded` still answers, with something older than the workspace asks for."""

    status: Literal["ok", "degraded"]
    models: list[ServedModel]
    catalogue_ads: int | None
    problems: list[str]


def health_of(ranker: Ranker) -> Health:
    data, problems = ranker.data, ranker.problems
    models = [
        ServedModel(vertical, bucket, release.version, day_key(release.day))
        for (vertical, bucket), release in sorted(data.releases.items())
    ]
    ads = len(data.catalogue.keys) if data.catalogue else None
    return Health("degraded" if problems else "ok", models, ads, problems)


class Metrics(Collector):
    """Counters add up over the workers. Gauges are those of the worker that is asked."""

    def __init__(self, ranker: Ranker) -> None:
        self._ranker, self._registry = ranker, CollectorRegistry()
        self._registry.register(self)
        own: CollectorRegistry | None = self._registry
        if SHARED_COUNTERS in os.environ:
            multiprocess.MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
            own = None
        seconds = Histogram(
            "installcast_request_seconds", "Time to answer", ["route", "status"], buckets=_SECONDS, registry=own
        )
        answers = Counter("installcast_answers", "Requests answered with scores", ["bucket"], registry=own)
        unknown = Counter(
            "installcast_unknown_values", "Answers in which the field had an unknown value", ["field"], registry=own
        )
        # Finding a metric by its labels takes longer than counting does.
        self.seconds, self._answers, self._unknown = cache(seconds.labels), cache(answers.labels), cache(unknown.labels)
        self._pctr, self._pcvr = (
            Histogram(f"installcast_{name}", "Of each auction's first ad", buckets=_PROBABILITIES, registry=own)
            for name in ("pctr", "pcvr")
        )
        dropped = Counter("installcast_score_log_dropped_rows", "Rows that the score log lacks", registry=own)
        if ranker.score_log:
            ranker.score_log.on_drop = dropped.inc

    def observe_answer(self, answer: Ranking | Scores | Explanations) -> None:
        self._answers(answer.bucket).inc()
        for field in answer.unknown_fields:
            self._unknown(field).inc()
        if isinstance(answer, Ranking) and answer.ads:
            winner = answer.ads[0]
            if winner.pctr is not None:
                self._pctr.observe(winner.pctr)
            if winner.pcvr is not None:
                self._pcvr.observe(winner.pcvr)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        data = self._ranker.data
        models = GaugeMetricFamily(
            "installcast_model_age_seconds", "Since its last day ended", labels=["vertical", "bucket", "version"]
        )
        for (vertical, bucket), release in data.releases.items():
            if release.day != UNDATED:
                models.add_metric([vertical, bucket, release.version], _seconds_since(release.day) - SECONDS_PER_DAY)
        snapshots = GaugeMetricFamily("installcast_snapshot_age_seconds", "Since its day began", labels=["table"])
        dated = {lookup.kind: table.manifest.day for lookup, table in data.tables.items() if table.manifest}
        for kind, day in dated.items():
            if day != UNDATED:
                snapshots.add_metric([kind], _seconds_since(day))
        yield models
        yield snapshots
        yield GaugeMetricFamily("installcast_problems", "Faults at the last refresh", len(self._ranker.problems))


def _seconds_since(day: date) -> float:
    return datetime.now(UTC).timestamp() - epoch_seconds(day)
