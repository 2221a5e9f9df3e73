"""A task's examples as of a day: labelled, sampled, and given the features that serving would have had."""

import logging
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date
from functools import partial

import numpy as np

from installcast.attribution import (
    ConversionRules,
    arrivals,
    estimate_app_lags,
    estimate_lag,
    event_view,
    first_event_day,
    join_lookups,
    lookup_inputs,
)
from installcast.attribution.lookups import lookups_bringing
from installcast.config.modelling import Training
from installcast.datasets.artifact import EXAMPLES, ROW_COLUMNS, SAMPLING_STEPS, Counts, ExamplesParams, StoredExamples
from installcast.datasets.counts import counted_days, counts_params, write_counts
from installcast.datasets.days import Days, vertical_sql
from installcast.datasets.inputs import carried_columns, model_inputs
from installcast.datasets.labels import LabelSources, Maturity, label_sources
from installcast.features import days_until_known
from installcast.lake import ADMITTED, Manifest, Output, Project, Runtime, Step
from installcast.lake.engine import Engine
from installcast.lake.events import Arrivals
from installcast.schema.days import shift
from installcast.schema.roles import GLOBAL, MAX_VERTICALS, STREAMS, Task

logger = logging.getLogger(__name__)

# An id on this share of a large log is a shared device or a placeholder, and its rows are split one by one.
_SHARED_ID_SHARE, _LARGE_LOG_ROWS = 0.05, 1000


def training_day(project: Project, day: date | None = None) -> date | None:
    """The newest day, no later than `day`, on which the main log has rows that passed their checks."""
    newest = project.lake.newest_holding(ADMITTED.path(project.settings.main_name), "events", day or date.max)
    return newest.day if newest else None


def examples_step(project: Project, task: Task, day: date, left_out: Collection[date] = ()) -> Step:
    settings, model, sources = project.settings, model_inputs(project), label_sources(project, task, day)
    sources = replace(sources, examples=[each for each in sources.examples if each.day not in left_out])
    keys = (lookup.on for lookup in model.lookups if lookup.on not in ROW_COLUMNS)
    fields = (*model.fields, *filter(None, [model.user]))
    counts = counts_params(project) if task == "cvr" else None
    counted = counted_days(project, day) if counts else []
    matchable = ConversionRules.of(settings).matchable if task == "cvr" else "TRUE"
    params = ExamplesParams(
        columns=sorted({*(field.column for field in fields), *keys, *carried_columns(settings)}),
        counts=counts,
        lookups=list(model.lookups),
        vertical=settings.role_column("vertical"),
        gaps=sources.gaps,
        final=sources.final,
        window_days=sources.window_days,
        negative_rate=settings.training.negative_rate,
        max_negatives=settings.training.max_negatives,
        late_labels=settings.training.late_labels,
        matchable=f"{matchable} AND user_id IS NOT NULL" if counts else matchable,
        outcome_wait_days=days_until_known(settings, STREAMS[task][1]) if model.lag_days else None,
        lag_column=sources.lag_column,
    )
    # An ad can be served some hours before it is seen.
    first_served = shift(first_event_day(sources.examples, day), -1)
    first_served = max(first_served, shift(day, -settings.training.window_days - settings.attribution.max_delay_days))
    tables = lookup_inputs(project.lake, model.lookups, first_served, day)
    inputs = [*sources.examples, *sources.outcomes, *counted, *tables]
    build = partial(_build, settings.main_name, task, sources, counted, _days(project, task, day, sources))
    return EXAMPLES.step(project, [project.recipe, task], day, params, inputs, build)


def _days(project: Project, task: Task, day: date, sources: LabelSources) -> Days:
    rules, first = project.settings.attribution, sources.examples[0].day if sources.examples else day
    outcome_days = math.ceil(sources.window_days) + rules.max_delay_days
    earlier = arrivals(project, STREAMS[task][0], shift(first, -outcome_days), shift(first, -1))
    earlier = [each for each in earlier if each.result(Arrivals).rows]  # as when they were in the window
    serve_days = math.ceil(rules.click_window_days) + rules.max_delay_days + 1
    return Days((project.recipe, task), day, sources.examples, sources.outcomes, earlier, outcome_days, serve_days)


def trainable_verticals(examples: Manifest, limits: Training) -> list[str]:
    """The verticals with enough examples for a model, `global` first."""
    enough = [
        vertical
        for vertical, counts in EXAMPLES.result(examples).verticals.items()
        if counts.rows >= limits.min_examples and min(counts.positives, counts.negatives) >= limits.min_positives
    ]
    return sorted(enough, key=lambda vertical: (vertical != GLOBAL, vertical))


def _build(
    log: str,
    task: Task,
    sources: LabelSources,
    counted: Sequence[Manifest],
    days: Days,
    runtime: Runtime,
    params: ExamplesParams,
    output: Output,
) -> StoredExamples:
    """Counts and lags need only ids and times, so no feature of a stored day is looked up again."""
    logger.debug("gathering the examples for %s", task.upper())
    with runtime.engine() as engine:
        event_view(runtime, engine, "arrived", sources.examples, params.own_columns)
        engine.define("parents", f"SELECT * FROM arrived WHERE {params.matchable}")
        unmatchable = engine.rows(f"SELECT COUNT(*) AS total FROM arrived WHERE NOT ({params.matchable})")[0]["total"]
        event_view(runtime, engine, "outcomes", sources.outcomes)
        lookups = lookups_bringing(params.lookups, filter(None, [params.vertical, params.lag_column]))
        join_lookups(runtime, engine, "parents", lookups, "placed")
        maturity = measure_maturity(engine, sources, "placed")
        _define_labelled(engine, params, maturity)
        verticals = _count_verticals(engine, params)
        if len(verticals.keys() - {GLOBAL}) > MAX_VERTICALS:
            cause = f"more than {MAX_VERTICALS} verticals, each to get a model; list the column as a feature instead"
            raise runtime.error(f"logs.{log}.columns.vertical", cause)
        rates = {name: counts.negative_rate for name, counts in verticals.items() if counts.negative_rate < 1}
        pooled = _pooled(verticals)
        shared = shared_ids(engine, pooled.rows)
        if params.counts:
            write_counts(runtime, engine, params, counted, output)

    stored = days.ensure(runtime, params, rates)
    output.files |= {table: _files(stored, table) for table in ("examples", "labels")}
    if task == "value":
        output.files["payments"] = _files(sources.outcomes, "events") + _files(sources.outcomes, "repeats")
    return StoredExamples(
        **dict(maturity),
        days=[manifest.key for manifest in sources.examples],
        verticals=verticals | {GLOBAL: pooled},
        unmatchable=unmatchable,
        shared_ids=shared,
        sampling=rates,
    )


def _files(manifests: Sequence[Manifest], table: str) -> list[str]:
    return [key for manifest in manifests for key in manifest.files.get(table, ())]


def measure_maturity(engine: Engine, sources: LabelSources, described: str) -> Maturity:
    """From the views `parents` and `outcomes`, which hold the events of `sources`.

    The view `described` has a row for each `example_id`, with its value of any `lag_column`.
    """
    bounds = engine.rows(
        """SELECT MIN(EPOCH(arrival_time)) AS earliest, MAX(EPOCH(arrival_time)) AS now FROM
           (SELECT arrival_time FROM parents UNION ALL SELECT arrival_time FROM outcomes) AS arrivals"""
    )[0]
    now = bounds["now"] or 0
    app, joined = "CAST(NULL AS VARCHAR)", ""
    if sources.lag_column:
        apps = f"SELECT example_id, MIN({sources.lag_column}) AS app FROM {described} GROUP BY example_id"
        app, joined = "apps.app", f"LEFT JOIN ({apps}) AS apps ON apps.example_id = outcomes.example_id"
    seen = engine.query(
        f"""SELECT EPOCH(arrival_time) AS arrived, EPOCH(parent_time) AS started, {app} AS app FROM outcomes {joined}
            WHERE EPOCH(parent_time) >= {bounds["earliest"] or 0}"""
    )
    arrived, started = seen["arrived"].to_numpy(), seen["started"].to_numpy()
    ages = np.full(len(started), np.inf) if sources.final else now - started
    return Maturity(
        now=now,
        final=sources.final,
        window_days=sources.window_days,
        gaps=sources.gaps,
        lag=estimate_lag(arrived - started, ages),
        app_lags=estimate_app_lags(arrived - started, ages, seen["app"]),
    )


def _define_labelled(engine: Engine, params: ExamplesParams, maturity: Maturity) -> None:
    matured = params.late_labels == "matured" and np.isfinite(maturity.mature_until)
    mature = f"EPOCH(event_time) <= {maturity.mature_until}" if matured else "TRUE"
    engine.define("counted", f"SELECT user_key FROM parents WHERE {mature}")
    engine.define(
        "labelled",
        f"""SELECT {vertical_sql(params.vertical)} AS vertical, positives.example_id IS NOT NULL AS label
            FROM placed LEFT JOIN (SELECT DISTINCT example_id FROM outcomes) AS positives
                ON positives.example_id = placed.example_id
            WHERE {mature}""",
    )


def _count_verticals(engine: Engine, params: ExamplesParams) -> dict[str, Counts]:
    counted = engine.rows(
        f"""SELECT vertical, COUNT(*) AS examples, COUNT(CASE WHEN label THEN 1 END) AS positives FROM labelled
            GROUP BY vertical ORDER BY vertical LIMIT {MAX_VERTICALS + 2}"""
    )
    return {row["vertical"]: sampled_counts(row["examples"], row["positives"], params) for row in counted}


def sampled_counts(rows: int, positives: int, limits: ExamplesParams | Training) -> Counts:
    affordable = limits.max_negatives / max(rows - positives, 1)
    rate = max(round(min(limits.negative_rate, affordable), 6), 1 / SAMPLING_STEPS)
    return Counts(rows=rows, positives=positives, negative_rate=rate)


def _pooled(verticals: dict[str, Counts]) -> Counts:
    rows, negatives = sum(each.rows for each in verticals.values()), sum(each.negatives for each in verticals.values())
    kept = sum(counts.negatives * counts.negative_rate for counts in verticals.values())
    return Counts(rows=rows, positives=rows - negatives, negative_rate=kept / negatives if kept else 1.0)


def shared_ids(engine: Engine, rows: int) -> list[int]:
    """From the view `counted`, which has those `rows`."""
    if rows < _LARGE_LOG_ROWS:
        return []
    shared = engine.rows(
        f"""SELECT user_key FROM counted WHERE user_key IS NOT NULL GROUP BY user_key
            HAVING COUNT(*) > {rows * _SHARED_ID_SHARE} ORDER BY user_key"""
    )
    return [row["user_key"] for row in shared]
