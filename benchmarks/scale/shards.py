"""One fit with factors, in this process and on a standalone Spark cluster that shares only a bucket with it."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from benchmarks.harness import progress, timed
from benchmarks.scale.large_fit import CROSSES, WITH_USERS, store_examples
from installcast.config.modelling import Training
from installcast.datasets import load_examples
from installcast.lake import Lake, Project
from installcast.lake.storage import Storage
from installcast.metrics import sigmoid
from installcast.solver import fit_joint
from installcast.training.joint_design import Column, JointDesign
from installcast.training.shards import fit_on_executors
from tests.airflow_dags.tiny import SETTINGS
from tests.cluster import services
from tests.cluster.spark_cluster import spark_cluster

EXAMPLE_COUNT, SHARDS, SWEEPS = 2_000_000, (1, 2, 4), 8
_FACTORS = {"request": ["user", "placement_id"], "ad": ["ad_id", "category"], "rank": 8}
_NEW_PROCESSES = {"spark.python.worker.reuse": "false"}  # so that each fit has a peak of its own


def measure(folder: Path, share: float) -> dict[str, Any]:
    examples = load_examples(Lake(Storage(folder)), store_examples(folder, int(EXAMPLE_COUNT * share)))
    terms = [*((field.name,) for field in (*WITH_USERS.fields, WITH_USERS.user)), *CROSSES]
    design = JointDesign(examples, WITH_USERS, terms, Training(), None).design(map(Column, terms))
    alone = fit_joint(design, examples.labels, sweeps=SWEEPS, **_FACTORS)
    scores, runs = sigmoid(alone.log_odds(design)), {}
    (folder / "s3").mkdir()
    with (
        services.s3_store(folder / "s3") as store,
        spark_cluster(folder / "spark", max(SHARDS), store, _NEW_PROCESSES) as (cluster, _),
    ):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(cluster)
        (folder / "shards.yaml").write_text(yaml.safe_dump(SETTINGS | {"workspace": f"s3://{services.BUCKET}/shards"}))
        project = Project.open(folder / "shards.yaml")
        for shards in SHARDS:
            done = timed(
                lambda shards=shards: fit_on_executors(
                    project, shards, design, examples.labels, sweeps=SWEEPS, **_FACTORS
                )
            )
            fitted, reports = done.result
            runs[shards] = {
                "gap": np.abs(sigmoid(fitted.log_odds(design)) - scores).max(),
                "peak_gb": [each.peak_bytes / 2**30 for each in reports],
                "bytes_summed_a_sweep": reports[0].bytes_summed / SWEEPS,
                # An all-reduce in a ring passes on all but its own part of the sums, twice.
                "bytes_sent_a_sweep": 2 * (shards - 1) / shards * reports[0].bytes_summed / SWEEPS,
                "seconds": done.seconds,
            }
            progress("%d shards: %s", shards, runs[shards])
        project.spark().stop()
    size = {"examples": len(examples), "columns": len(design.fields), "codes": sum(design.sizes), "rank": alone.rank}
    return {
        "sharded_gap": max(run["gap"] for shards, run in runs.items() if shards > 1),
        "shards": runs,
        "sharded": size,
    }
