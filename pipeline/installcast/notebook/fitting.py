"""A model from a frame, by the steps that the DAGs take: examples, discovery, training and the refit on all rows."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from installcast.attribution import LagCurve
from installcast.config import Settings
from installcast.config.loading import validated
from installcast.crosses.pool import check_pins_and_bans, is_banned, sorted_crosses
from installcast.datasets import GATE, TRAIN, Examples, ModelInputs
from installcast.datasets.artifact import OUTCOME_TIME, SAMPLING_STEPS, StoredExamples
from installcast.datasets.building import sampled_counts, shared_ids
from installcast.datasets.examples import as_examples
from installcast.datasets.inputs import configured_fields, inputs_with
from installcast.datasets.split import TUNE_FOLD
from installcast.features import days_until_known
from installcast.ingest.layout import Need
from installcast.lake.engine import DuckDB
from installcast.model import Cross
from installcast.model.parts import AVERAGED_ROWS, part_margins, with_averages
from installcast.notebook.fitted import Fitted, Summary
from installcast.notebook.frames import Frame, FrameError, define_events, temporary_engine
from installcast.schema.columns import BUILT_IN_FIELDS, stored_name
from installcast.schema.roles import GLOBAL, STREAMS, Task
from installcast.training import evaluate, refit_model, train_model
from installcast.training.candidate import require_served_values

# These concern days of logs, of which a frame knows nothing.
PIPELINE_ONLY = {"window_days", "late_labels", "verticals", "warm_start_days"}
_LABEL_ROLES = {"ctr": "clicked", "cvr": "converted"}
_MANY_VALUES = 100


def settings_for(frame: Frame, params: Mapping[str, Any], label: str) -> Settings:
    """The settings of a log that holds the frame's rows, with their outcomes in the column `label`."""
    if params["task"] not in tuple(_LABEL_ROLES):
        raise FrameError(f"ResponseModel: task: give 'ctr' or 'cvr', not {params['task']!r}")
    for name in ("features", "training", "crosses"):
        if not isinstance(params[name], dict | None):
            raise FrameError(f"ResponseModel: {name}: give a dict with the keys of that section of the settings")
    for name in sorted(PIPELINE_ONLY.intersection(params["training"] or ())):
        raise FrameError(f"ResponseModel: training.{name}: this applies to daily logs; a frame is fitted as it is")
    roles = {role: params[role] for role in ("time", "user") if params[role] is not None}
    log = {"path": "rows.parquet", "columns": roles | {_LABEL_ROLES[params["task"]]: label}, "labels_final": True}
    sections: dict[str, Any] = {
        "logs": {STREAMS[params["task"]][0]: log},
        "features": _every_column(frame, params["time"]) if params["features"] is None else params["features"],
        "training": params["training"] or {},
        "crosses": {"methods": []} | (params["crosses"] or {}),
    }
    return validated(sections, Path("ResponseModel"))


def _every_column(frame: Frame, time: str | None) -> dict[str, list[str]]:
    """Fractions are quantities, and all else is an id."""
    columns = {name: frame.column(name) for name in frame.columns if name != time}
    for name in (name for name, column in columns.items() if pa.types.is_timestamp(column.type)):
        raise FrameError(f"X: {name!r} holds times, which never come again; pass time={name!r}, or drop it")
    numeric = [name for name, column in columns.items() if _has_fractions(column)]
    return {"other": list(columns), "numeric": numeric, "context": ["hour_of_day"] * _lacks_hour(frame, time)}


def _lacks_hour(frame: Frame, time: str | None) -> bool:
    return time is not None and not frame.has("hour_of_day")


def _has_fractions(column: pa.Array | pa.ChunkedArray) -> bool:
    return pa.types.is_floating(column.type) and bool(pc.any(pc.greater(column, pc.floor(column))).as_py())


def fit(frame: Frame, positive: NDArray[np.bool_], weights: NDArray[np.float64], settings: Settings) -> Fitted:
    (task,), training = settings.tasks, settings.training
    with temporary_engine(settings) as engine:
        inputs = _read(engine, frame, settings)
        examples = _examples(engine, positive, weights, settings, inputs, task)
    crosses = _crosses(examples, inputs, settings, task)
    trained = train_model(examples, inputs, crosses, training)
    require_served_values(trained.model, settings.error)
    model = refit_model(examples, inputs, crosses, training, trained.penalties, trained.model).for_release()
    sample = examples.take(slice(AVERAGED_ROWS))
    model = with_averages(model, sample.rows, sample.weights)
    spreads = {
        part.name: float(np.sqrt(np.average(np.square(margins - part.average), weights=sample.weights)))
        for part, margins in part_margins(model, model.encode(sample.rows))
    }
    summary = Summary(
        rows=len(positive),
        positives=int(positive.sum()),
        split=examples.split,
        held_out=evaluate(trained.model, examples.gate) if (examples.part == GATE).any() else None,
        choices=list(trained.choices),
        spreads=spreads,
    )
    day: date = examples.days.max().item()
    return Fitted(settings, task, day, model, summary)


def _read(engine: DuckDB, frame: Frame, settings: Settings) -> ModelInputs:
    features, log = settings.features, settings.main_log
    computed = {name for name in features.listed if name in BUILT_IN_FIELDS and not frame.has(name)}
    if computed and not log.dated:
        raise FrameError(f"ResponseModel: {min(computed)} is computed from the time, so name that column as `time`")
    needs = [Need(f"features.{side}", name) for name, side in features.listed.items() if name not in computed]
    lists = define_events(engine, frame, settings, [*needs, *(Need("", name) for name in log.headers("time", "user"))])
    for name in features.sides.keys() & frame.columns.keys() - {*features.numeric, *features.clustered}:
        if _has_fractions(column := frame.column(name)) and pc.count_distinct(column).as_py() > _MANY_VALUES:
            advice = "so each value is an id of its own; list it under `numeric` too if it is a quantity"
            warnings.warn(f"{name!r} holds fractions and is not numeric, {advice}", stacklevel=4)
    fields = configured_fields(settings, lambda name: name if name in computed else stored_name(name), lists)
    return inputs_with(settings, fields)


def _examples(
    engine: DuckDB,
    positive: NDArray[np.bool_],
    weights: NDArray[np.float64],
    settings: Settings,
    inputs: ModelInputs,
    task: Task,
) -> Examples:
    """From the view `events`. Labels are final, and have no time of their own."""
    limits = settings.training
    counts = sampled_counts(len(positive), int(positive.sum()), limits)
    if counts.rows < limits.min_examples or min(counts.positives, counts.negatives) < limits.min_positives:
        found = f"{counts.rows:,} rows with {counts.positives:,} positives"
        wanted = f"{limits.min_examples:,} rows with {limits.min_positives:,} of each outcome"
        warnings.warn(f"{found} give a rough model; the pipeline would wait for {wanted}", stacklevel=4)
    columns = sorted({field.column for field in (*inputs.fields, *filter(None, [inputs.user]))})
    wait = days_until_known(settings, STREAMS[task][1])
    table = engine.query(
        f"""SELECT row_number, row_key, user_key, serve_time, event_time, arrival_time, '{GLOBAL}' AS vertical,
                event_time + INTERVAL {wait} DAY AS {OUTCOME_TIME}, {", ".join(columns)} FROM events"""
    )
    positions, keys = table["row_number"].to_numpy(), table["row_key"].to_numpy()
    sampled = positive[positions] | (keys % SAMPLING_STEPS < counts.negative_rate * SAMPLING_STEPS)
    kept = np.flatnonzero(sampled & (weights[positions] > 0))
    order = kept[np.argsort(keys[kept])]
    for name in (*columns, "vertical"):
        table = table.set_column(table.column_names.index(name), name, table[name].combine_chunks().dictionary_encode())
    table = table.take(order).append_column("label", pa.array(positive[positions[order]])).combine_chunks()
    engine.define("counted", "FROM events")
    stored = StoredExamples(
        now=0,
        final=True,
        window_days=0,
        gaps=(),
        lag=LagCurve(),
        days=[],
        verticals={GLOBAL: counts},
        shared_ids=shared_ids(engine, counts.rows),
    )
    examples, _ = as_examples(table, stored, limits.wanted_split)
    return _trainable(replace(examples, weights=examples.weights * weights[positions[order]]))


def _trainable(examples: Examples) -> Examples:
    """Chance can leave a few rows' tuning part empty, or their training part with one outcome."""
    positive = examples.labels > 0
    if positive.all() or not positive.any():
        raise FrameError("the rows that have weight are all of one class, and a model needs both outcomes")
    if examples.trainable and len(np.unique(positive[examples.part == TRAIN])) == 2:
        return examples
    trains = np.isin(np.arange(len(examples)), [positive.argmin(), positive.argmax()])
    if trains.all():
        raise FrameError("2 samples are too few, since one must be held out for tuning")
    fold = np.where(trains, 0, examples.fold).astype(np.uint8)
    fold[trains.argmin()] = TUNE_FOLD
    return replace(examples, fold=fold)


def _crosses(examples: Examples, inputs: ModelInputs, settings: Settings, task: Task) -> list[Cross]:
    """The pins, and then what discovery finds, the best first."""
    chosen, fields = settings.crosses, {field.name: field for field in inputs.crossable}
    check_pins_and_bans(settings, fields)
    pinned = sorted_crosses(chosen.pinned)
    if not chosen.methods:
        return list(pinned)
    from installcast.crosses.discovery import Search

    training = settings.training
    if training.method == "joint":
        training = training.model_copy(update={"min_count": max(training.min_count, 2)})
    learnt = [name for name, field in fields.items() if field.is_learnt]
    searched = ModelInputs(inputs.crossable, (), inputs.crosses)
    search = Search.prepare(task, examples, searched, [GLOBAL], training, chosen, learnt)
    proposals = {method: search.propose(method) for method in chosen.methods}
    if chosen.mlp_reads_gbdt and {"gbdt", "mlp"} <= proposals.keys():
        proposals["mlp"] = search.with_vetted(proposals["gbdt"]).propose("mlp")
    found = [entry.fields for entry in sorted(search.entries(proposals), key=lambda entry: -(entry.gain or 1))]
    return [*pinned, *(cross for cross in found if cross not in pinned and not is_banned(cross, chosen.banned))]
