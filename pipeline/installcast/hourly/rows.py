"""The rows that have arrived since the champions' last, with their labels as of an hour and the champions' scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from installcast.attribution import AppLags, event_view, join_lookups
from installcast.datasets import define_model_rows
from installcast.datasets.artifact import SAMPLING_STEPS
from installcast.datasets.labels import Maturity
from installcast.lake import Manifest, Runtime
from installcast.lake.engine import Engine
from installcast.metrics import sigmoid
from installcast.model import Model
from installcast.model.encoding import split_dictionary
from installcast.registry import with_global_fallback
from installcast.registry.updates import Group, UpdateParams
from installcast.schema.columns import BUILT_IN_FIELDS
from installcast.schema.roles import GLOBAL, Task

SECONDS_PER_HOUR = 3600
# As in training: a row whose outcome had less chance than this of being seen says next to nothing.
_MIN_COMPLETENESS = 0.02
# Apps that share a lag curve still differ in the share of their installs that comes within hours.
_LAG_VARIANCE = 0.2**2


@dataclass(frozen=True)
class Sources:
    examples: Sequence[Manifest]
    outcomes: Sequence[Manifest]
    reported: Sequence[Manifest] | None  # the outcomes before attribution, where they have a log of their own
    maturity: Maturity  # of the champions' own examples, whose window is long enough to show the whole lag


@dataclass(frozen=True)
class Rows:
    """Labels and weights are corrected for lag as those of `Examples` are. A row that can say nothing has weight 0."""

    values: pa.Table  # the columns of the fields to correct
    margins: NDArray[np.float64]  # the champions'
    labels: NDArray[np.float64]
    weights: NDArray[np.float64]
    trust: NDArray[np.float64]  # a further weight in the fit, below 1 where the lag of the row's app is in doubt
    hours: NDArray[np.int64]  # of arrival, since the epoch
    users: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def positives(self) -> int:
        return int(np.count_nonzero(self.labels))

    def take(self, kept: NDArray[np.bool_]) -> "Rows":
        arrays = {name: column[kept] for name, column in vars(self).items() if isinstance(column, np.ndarray)}
        return replace(self, values=self.values.filter(kept), **arrays)


def define_arrivals(runtime: Runtime, engine: Engine, view: str, *events: Any, since: datetime, hour: datetime) -> None:
    """As `event_view`, with only what arrived from `since` until `hour`."""
    event_view(runtime, engine, f"{view}_all", *events)
    within = f"arrival_time >= TIMESTAMP '{since}' AND arrival_time < TIMESTAMP '{hour}'"
    engine.define(view, f"SELECT * FROM {view}_all WHERE {within}")


def read_rows(
    runtime: Runtime,
    engine: Engine,
    params: UpdateParams,
    group: Group,
    sources: Sources,
    champions: Mapping[str, Mapping[Task, Model]],
) -> Rows:
    """The rows that the group's models serve, in a fixed order."""
    columns = {field.column for name in group.verticals for field in champions[name][group.task].fields}
    columns |= set(filter(None, [group.lag_column]))
    lookups = (*group.lookups, *params.lookups)
    derived = {*BUILT_IN_FIELDS, "user_id", *(column for lookup in lookups for column in lookup.columns)}
    own = {*columns, *(lookup.on for lookup in lookups), *filter(None, [params.vertical])} - derived
    span = {"since": group.since, "hour": params.hour}
    define_arrivals(runtime, engine, "arrived", sources.examples, sorted(own), **span)
    define_arrivals(runtime, engine, "outcomes", sources.outcomes, **span)
    engine.define(
        "labelled",
        f"""SELECT arrived.*, positives.example_id IS NOT NULL AS label FROM arrived
            LEFT JOIN (SELECT DISTINCT example_id FROM outcomes) AS positives
                ON positives.example_id = arrived.example_id
            WHERE {group.matchable}""",
    )
    negatives = engine.rows("SELECT COUNT(*) AS total FROM labelled WHERE NOT label")[0]["total"]
    kept = max(min(SAMPLING_STEPS * params.max_negatives // max(negatives, 1), SAMPLING_STEPS), 1)
    engine.define("sampled", f"SELECT * FROM labelled WHERE label OR row_key % {SAMPLING_STEPS} < {kept}")
    join_lookups(runtime, engine, "sampled", params.lookups, "placed")
    define_model_rows(runtime, engine, "placed", group.lookups, "featured")
    table = engine.query(
        f"""SELECT {", ".join(sorted(columns))}, COALESCE({params.vertical or "NULL"}, '{GLOBAL}') AS vertical, label,
                EPOCH(event_time) AS happened, EPOCH(arrival_time) AS arrived, COALESCE(user_key, row_key) AS requester
            FROM featured ORDER BY row_key, event_id"""
    )

    margins = np.full(table.num_rows, np.nan)
    owners = {name: dict.fromkeys(models, name) for name, models in champions.items()}
    for vertical in pc.unique(table["vertical"]).to_pylist():
        if (owner := with_global_fallback(vertical, owners).get(group.task)) in group.verticals:
            served = pc.equal(table["vertical"], vertical).to_numpy()
            margins[served] = champions[owner][group.task].margins(table.filter(served))

    now = _reported_until(runtime, engine, sources, **span)
    maturity = sources.maturity.model_copy(update={"now": now, "final": False, "gaps": ()})
    happened, arrived, positive = (table[name].to_numpy() for name in ("happened", "arrived", "label"))
    completeness = maturity.completeness(happened, table[group.lag_column] if group.lag_column else None)
    counts = (completeness >= _MIN_COMPLETENESS) & (happened <= now)
    rows = Rows(
        values=table.select(sorted({field.column for field in group.fields})),
        margins=margins,
        labels=counts * positive / np.maximum(completeness, _MIN_COMPLETENESS),
        weights=counts * completeness * np.where(positive, 1, SAMPLING_STEPS / kept),
        trust=np.ones(table.num_rows),
        hours=(arrived // SECONDS_PER_HOUR).astype(np.int64),
        users=table["requester"].to_numpy(),
    )
    served = ~np.isnan(margins)
    rows = rows.take(served)
    if maturity.app_lags and group.lag_column:
        apps, ages = table[group.lag_column].filter(served), np.maximum(now - happened[served], 0)
        rows = replace(rows, trust=lag_trust(rows, maturity.app_lags, apps, ages))
    return rows


def lag_trust(rows: Rows, lags: AppLags, apps: pa.ChunkedArray, ages: NDArray[np.float64]) -> NDArray[np.float64]:
    """Few early installs may mean a slow app as well as a poor one, and more clicks of that age cannot tell which.

    Where an app's possible curves leave its n installs a relative variance v, they count as n / (1 + n v).
    """
    codes, names = split_dictionary(apps)
    overall = np.mean(list(lags.weights.values()), axis=0)
    chances = np.array([lags.weights.get(name, overall) for name in names.to_pylist()])
    scores = sigmoid(rows.margins)
    by_curve = np.column_stack(
        [np.bincount(codes, scores * each.reported_by(ages), len(names)) for each in lags.curves]
    )
    means = np.average(by_curve, axis=1, weights=chances)
    variances = np.average((by_curve / np.maximum(means, 1e-9)[:, None] - 1) ** 2, axis=1, weights=chances)
    installs = np.maximum(*(np.bincount(codes, each, len(names)) for each in (rows.weights * scores, rows.labels > 0)))
    return np.asarray(1 / (1 + installs * (variances + _LAG_VARIANCE))[codes])


def count_orphans(runtime: Runtime, engine: Engine, sources: Sources, **span: datetime) -> list[dict[str, int]]:
    """For each hour, the clicks that arrived and the `orphans` among them, whose impression has not."""
    define_arrivals(runtime, engine, "reported", sources.reported or (), **span)
    define_arrivals(runtime, engine, "joined", sources.outcomes, (), ("events", "repeats"), **span)
    return engine.rows(
        f"""SELECT CAST(FLOOR(EPOCH(arrival_time) / {SECONDS_PER_HOUR}) AS BIGINT) AS hour, COUNT(*) AS clicks,
                COUNT(*) - COUNT(matched.event_id) AS orphans
            FROM reported LEFT JOIN (SELECT DISTINCT event_id FROM joined) AS matched
                ON matched.event_id = reported.event_id
            GROUP BY 1 ORDER BY 1"""
    )


def _reported_until(runtime: Runtime, engine: Engine, sources: Sources, since: datetime, hour: datetime) -> float:
    """A log of outcomes may run hours behind, and what it has not delivered yet must not count as negatives."""
    if sources.reported is None:
        return hour.replace(tzinfo=UTC).timestamp()
    define_arrivals(runtime, engine, "reported", sources.reported, since=since, hour=hour)
    return float(engine.rows("SELECT MAX(EPOCH(arrival_time)) AS newest FROM reported")[0]["newest"] or 0)
