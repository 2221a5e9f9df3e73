"""The peak memory of training and refitting the default model on stored examples, which the simulator writes itself."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.harness import in_new_process
from benchmarks.paper.drawn import DAYS, INPUTS, day_rows, marketplace, planted
from benchmarks.pipeline.stopwatch import Stopwatch
from installcast.attribution import LagCurve
from installcast.config.modelling import Training
from installcast.datasets import EXAMPLES, load_examples
from installcast.datasets.artifact import OUTCOME_TIME, Counts, ExamplesParams, StoredExamples
from installcast.lake import Lake, Manifest, Output, Step
from installcast.lake.storage import Storage
from installcast.model import Field
from installcast.schema.days import epoch_seconds
from installcast.schema.mapped import mapping_in
from installcast.schema.roles import GLOBAL
from installcast.training.evaluation import evaluate_parts
from installcast.training.methods import refit_model, train_model

EXAMPLE_COUNT, CAP_GB = 30_000_000, 4
CROSSES = sorted({fields for task, _, fields in planted() if task == "ctr"})
FIELDS = tuple(field.model_copy(update={"column": f"c_{field.name}"}) for field in INPUTS.fields)
WITH_USERS = replace(
    INPUTS, fields=FIELDS, user=Field(name="user", column="user_id", side="user"), user_columns=1, lag_days=1
)


def measure(folder: Path, share: float) -> dict[str, Any]:
    stored = in_new_process(store_examples, folder, int(EXAMPLE_COUNT * share))
    fit = in_new_process(_fit, folder, stored)
    peak = max(stage["peak_gb"] for stage in fit["stages"].values())
    return {"large_fit": fit | {"peak_gb": peak, "within_cap": peak <= CAP_GB}}


def store_examples(folder: Path, count: int) -> Manifest:
    sampling = {"negative_rate": 1, "max_negatives": count, "late_labels": "naive", "outcome_wait_days": 0}
    params = ExamplesParams(columns=[], lookups=[], vertical=None, gaps=(), final=True, window_days=1, **sampling)
    step = Step(EXAMPLES.path("default", "ctr"), "undated", partial(_write, count // DAYS), (), params.model_dump())
    return Lake(Storage(folder)).ensure(step)


def _write(per_day: int, output: Output) -> None:
    market, random, positives = marketplace(0, per_day), np.random.default_rng(0), 0
    for day in range(DAYS):
        rows, date = day_rows(market, "ctr", day, per_day), market.scenario.date(day)
        keys, clicked = pa.array(random.integers(2**63, size=per_day)), rows["label"].to_numpy() > 0
        times = pa.array(np.datetime64(date, "us") + random.integers(86_400 * 10**6, size=per_day))
        columns = dict.fromkeys(("serve_time", "event_time", "arrival_time"), times)
        columns |= {"row_key": keys, "example_id": keys.cast(pa.string()), "vertical": pa.repeat(GLOBAL, per_day)}
        columns |= {"user_id": pc.cast(rows["user_key"], pa.string()), "user_key": rows["user_key"]}
        table = pa.table({field.column: rows[field.name] for field in FIELDS} | columns)
        pq.write_table(table, output.path("examples", f"examples-{day}.parquet"))
        labels = pa.table({"example_id": columns["example_id"], OUTCOME_TIME: times}).filter(clicked)
        pq.write_table(labels, output.path("labels", f"labels-{day}.parquet"))
        positives += labels.num_rows
    output.facts = StoredExamples(
        now=epoch_seconds(market.scenario.date(DAYS)),
        final=True,
        window_days=1,
        gaps=(),
        lag=LagCurve(seconds=(0,), shares=(1,)),
        days=[str(market.scenario.date(day)) for day in range(DAYS)],
        verticals={GLOBAL: Counts(rows=DAYS * per_day, positives=positives, negative_rate=1)},
        shared_ids=[],
    ).model_dump(mode="json")


def _fit(folder: Path, stored: Manifest) -> dict[str, Any]:
    watch, training = Stopwatch(), Training()
    with mapping_in(folder):
        with watch.stage("reading"):
            examples = load_examples(Lake(Storage(folder)), stored)
        with watch.stage("training"):
            trained = train_model(examples, WITH_USERS, CROSSES, training)
        with watch.stage("scoring"):
            auc = evaluate_parts(trained.model, examples).test.auc
        with watch.stage("refit"):
            model = refit_model(examples, WITH_USERS, CROSSES, training, trained.penalties, trained.model)
    size = {
        "terms": len(model.terms),
        "weights": sum(term.size for term in model.terms),
        "rank": trained.penalties.rank,
    }
    return {"examples": len(examples), "auc": auc, **size, "stages": watch.stages}
