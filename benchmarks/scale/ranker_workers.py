"""The proportional set size of all of `installcast serve`, with four workers over that with one.

Each user has a UUID, three columns in the users table and two numbers in a snapshot. Both models have a weight and a
vector for a tenth of the users. All values are random, since only their size is measured. Linux only.
"""

import time
from datetime import date
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import pyarrow as pa
import yaml

from benchmarks.harness import progress
from installcast.lake import Project
from installcast.model import Bins, FactorTerm, Field, Lookup, Model, TableTerm, Vocabulary
from installcast.registry import VerticalState
from installcast.schema.roles import GLOBAL
from tests.serving.load_client import HOST, Service, running_service
from tests.serving.storing import set_state, store_release, store_table

USERS, WORKERS, ADS, RANK, REQUESTS = 5_000_000, 4, 1000, 8, 2000
_DAY = date(2026, 3, 2)
_USER_VALUES = {"age": 8, "country": 200, "device_model": 2000}
_LOOKUPS = (
    Lookup(
        kind="admitted/users", table="events", key="c_user", on="user_id", columns=tuple(f"c_{n}" for n in _USER_VALUES)
    ),
    Lookup(kind="snapshots/feedback/x", table="events", key="entity", on="user_id", columns=("s_clicks", "s_rate")),
)
_SETTINGS = {
    "logs": {"impressions": {"path": "none.csv", "columns": {"user": "user", "ad": "ad", "clicked": "clicked"}}},
    "tables": {
        "ads": {"path": "ads.csv", "key": "ad", "columns": {"target_cpi": "target_cpi"}},
        "users": {"path": "users.csv", "key": "user"},
    },
    "features": {"demand": ["ad"], "user": ["user", *_USER_VALUES]},
}


def measure(folder: Path, share: float) -> dict[str, Any]:
    random = np.random.default_rng(0)
    users = _uuids(random, round(USERS * share))
    project = _project(folder, users, random)
    asked = users.take(random.integers(len(users), size=REQUESTS)).to_pylist()
    megabytes = {}
    for workers in (1, WORKERS):
        progress("serving %s users with %s workers", f"{len(users):,}", workers)
        with running_service(project, workers) as service:
            _wait_for_every_worker(service, workers)
            for first in range(0, REQUESTS, 20):  # on many connections, which reach every worker
                with httpx.Client(base_url=f"http://{HOST}:{service.port}", trust_env=False) as client:
                    for user in asked[first : first + 20]:
                        client.post("/v1/rank", json={"features": {"user": user}}).raise_for_status()
            megabytes[workers] = sum(process.memory_full_info().pss for process in service.processes()) / 1e6
    return {
        "workers_memory_ratio": megabytes[WORKERS] / megabytes[1],
        "ranker_workers": {"users": len(users), "megabytes_by_workers": megabytes},
    }


def _wait_for_every_worker(service: Service, workers: int) -> None:
    """Until they have all loaded, and so none is busy."""
    while workers > 1:
        before = service.cpu_seconds()
        time.sleep(2)
        if len(service.processes()) > workers and service.cpu_seconds() - before < 0.1:
            return


def _uuids(random: np.random.Generator, count: int) -> pa.Array:
    characters = np.frombuffer(b"0123456789abcdef", np.uint8)[random.integers(16, size=(count, 36), dtype=np.uint8)]
    characters[:, [8, 13, 18, 23]] = ord("-")
    offsets = np.arange(count + 1, dtype=np.int32) * 36
    return pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(characters))


def _project(folder: Path, users: pa.Array, random: np.random.Generator) -> Project:
    (folder / "installcast.yaml").write_text(yaml.safe_dump(_SETTINGS))
    project, count = Project.open(folder / "installcast.yaml"), len(users)
    values = {
        name: [f"{name}{number}" for number in range(size)] for name, size in (_USER_VALUES | {"ad": ADS}).items()
    }
    cells = {
        f"c_{name}": pa.array(values[name]).take(random.integers(size, size=count))
        for name, size in _USER_VALUES.items()
    }
    store_table(project, "admitted/users", _DAY, pa.table({"c_user": users, **cells}))
    feedback = {"entity": users, "s_clicks": random.poisson(2, count).astype(float), "s_rate": random.random(count)}
    store_table(project, "snapshots/feedback/x", _DAY, pa.table(feedback))
    store_table(project, "admitted/ads", _DAY, pa.table({"c_ad": values["ad"], "c_target_cpi": ["2"] * ADS}))
    values["user"] = users[: count // 10].to_pylist()
    models = {task: _model(values, random) for task in ("ctr", "cvr")}
    set_state(project, GLOBAL, VerticalState(champion=store_release(project, models, "a", _DAY)))
    return project


def _model(values: dict[str, list[str]], random: np.random.Generator) -> Model:
    fields = (
        Field(name="ad", column="c_ad", side="demand"),
        Field(name="user", column="user_id", side="user"),
        *(Field(name=name, column=f"c_{name}", side="user") for name in _USER_VALUES),
        *(Field(name=name, column=f"s_{name}", side="user", numeric=True) for name in ("clicks", "rate")),
    )
    encoders = {
        name: Vocabulary(tuple(own), np.arange(1, len(own) + 1, dtype=np.int32)) for name, own in values.items()
    }
    encoders |= dict.fromkeys(("clicks", "rate"), Bins((0.25, 0.5, 1, 2, 4)))
    tables = [TableTerm((name,), 1, random.normal(0, 0.2, encoder.size)) for name, encoder in encoders.items()]
    vectors = {
        name: random.normal(0, 0.1, (encoder.size, RANK)).astype(np.float32) for name, encoder in encoders.items()
    }
    of_ad = {"ad": vectors.pop("ad")}
    return Model(fields, _LOOKUPS, encoders, (-2, 0), (*tables, FactorTerm(vectors, of_ad)))
