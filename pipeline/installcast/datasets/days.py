"""One day's examples with their features, and the labels that arrived on it. Windows share them."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from functools import partial

import pyarrow as pa

from installcast.attribution import event_view, first_event_day, join_lookups, lookup_inputs
from installcast.attribution.lookups import lookups_bringing
from installcast.datasets.artifact import (
    DAY_EXAMPLES,
    OUTCOME_TIME,
    ROW_COLUMNS,
    SAMPLING_STEPS,
    DayExamplesParams,
    ExamplesParams,
)
from installcast.datasets.inputs import define_model_rows
from installcast.features import known_at
from installcast.lake import CachingLake, Lake, Manifest, NoResult, Output, Runtime, Step
from installcast.lake.engine import Engine
from installcast.schema.days import shift
from installcast.schema.progress import with_progress
from installcast.schema.roles import GLOBAL

# A day keeps more negatives than its first window needs, so that it also serves later windows with less traffic.
_SPARE_NEGATIVES = 1.5
_DAYS_AT_ONCE = 2


Rates = Mapping[str, float]  # by vertical, the share of the negatives that is kept


@dataclass(frozen=True)
class Days:
    """The events of a window's days."""

    scope: Sequence[str]
    last: date
    examples: Sequence[Manifest]
    outcomes: Sequence[Manifest]
    earlier: Sequence[Manifest]  # the examples of the days before the window, which its first outcomes may be of
    outcome_days: int  # the most days from an example's arrival to its outcome's
    serve_days: int  # the most days from an example's serving to its arrival

    def ensure(self, runtime: Runtime, window: ExamplesParams, rates: Rates) -> list[Manifest]:
        """Each day's examples, with at least those shares of the negatives. Only new or changed days are built."""
        days = sorted({self.last, *(manifest.day for manifest in (*self.examples, *self.outcomes))})
        spare = {name: max(rate, min(rate * _SPARE_NEGATIVES, window.negative_rate)) for name, rate in rates.items()}
        steps, cached = [], CachingLake(runtime.lake)
        for day in days:
            stored = runtime.lake.manifest(DAY_EXAMPLES.path(*self.scope), day)
            kept = DAY_EXAMPLES.params(stored).negative_rates if stored else None
            if not (rates and kept and all(rate >= rates.get(name, 1) for name, rate in kept.items())):
                kept = spare or None
            steps.append(self._step(runtime, cached, day, window, kept))
        with ThreadPoolExecutor(_DAYS_AT_ONCE) as pool:
            return list(with_progress(pool.map(runtime.lake.ensure, steps), [1] * len(steps), "days of examples"))

    def _step(self, runtime: Runtime, lake: Lake, day: date, window: ExamplesParams, rates: Rates | None) -> Step:
        params = DayExamplesParams(
            columns=window.columns,
            lookups=window.lookups,
            vertical=window.vertical,
            matchable=window.matchable,
            outcome_wait_days=window.outcome_wait_days,
            negative_rates=None if rates is None else dict(rates),
        )
        first = day if rates is None else shift(day, -self.outcome_days)
        examples = [each for each in (*self.earlier, *self.examples) if first <= each.day <= day]
        outcomes = [each for each in self.outcomes if each.day == day]
        # An ad can be served some time before it is seen or clicked.
        first_served = max(shift(first_event_day(examples, day), -2), shift(first, -self.serve_days))
        inputs = [*examples, *outcomes, *lookup_inputs(lake, params.lookups, first_served, day)]
        return DAY_EXAMPLES.step(runtime, self.scope, day, params, inputs, partial(_build, day, examples, outcomes))


def vertical_sql(column: str | None) -> str:
    return f"COALESCE({column or 'NULL'}, '{GLOBAL}')"


def _load_rates(engine: Engine, rates: Rates) -> None:
    """As the table `sampling`."""
    columns = {"vertical": pa.array(list(rates), pa.string()), "negative_rate": pa.array(rates.values(), pa.float64())}
    engine.load("sampling", pa.table(columns))


def _build(
    day: date,
    examples: Sequence[Manifest],
    outcomes: Sequence[Manifest],
    runtime: Runtime,
    params: DayExamplesParams,
    output: Output,
) -> NoResult:
    own = params.own_columns
    columns = ", ".join([*ROW_COLUMNS, "example_id", *own])
    with runtime.engine() as engine:
        event_view(runtime, engine, "outcomes", outcomes)
        known = f"MIN({known_at(params.outcome_wait_days or 0)}) AS {OUTCOME_TIME}"
        engine.write(f"SELECT example_id, {known} FROM outcomes GROUP BY example_id", output.path("labels"))
        event_view(runtime, engine, "arrived", [each for each in examples if each.day == day], own)
        engine.define("parents", f"SELECT {columns} FROM arrived WHERE {params.matchable}")
        if params.negative_rates is not None:
            since = engine.rows("SELECT CAST(MIN(parent_time) AS DATE) AS day FROM outcomes")[0]["day"] or day
            event_view(runtime, engine, "recent", [each for each in examples if each.day >= shift(since, -1)], own)
            _define_sampled(runtime, engine, params, columns, output)
        rows = "parents" if params.negative_rates is None else "sampled"
        define_model_rows(runtime, engine, rows, params.lookups, "featured")
        kept = [column for column in ROW_COLUMNS if column != "user_id"]
        selected = ", ".join([*kept, "example_id", *params.columns, f"{vertical_sql(params.vertical)} AS vertical"])
        engine.write(f"SELECT {selected} FROM featured", output.path("examples"))
    return NoResult()


def _define_sampled(runtime: Runtime, engine: Engine, params: DayExamplesParams, columns: str, output: Output) -> None:
    """A sample of the day's rows, and the rows of the day's outcomes, which their own day may have left out."""
    lookups = lookups_bringing(params.lookups, filter(None, [params.vertical]))
    join_lookups(runtime, engine, "parents", lookups, "placed")
    _load_rates(engine, params.negative_rates or {})
    positive, file = "SELECT example_id FROM outcomes", output.scratch / "sampled.parquet"
    engine.write(
        f"""SELECT {columns} FROM placed LEFT JOIN sampling ON sampling.vertical = {vertical_sql(params.vertical)}
            WHERE row_key % {SAMPLING_STEPS} < COALESCE(negative_rate, 1) * {SAMPLING_STEPS}
            UNION ALL SELECT {columns} FROM recent WHERE ({params.matchable}) AND example_id IN ({positive})""",
        file,
    )
    engine.view("sampled", [file], {})
