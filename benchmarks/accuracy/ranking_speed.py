"""The time to rank the same 1,000 ads with the champion that was measured, and with tuned peers.

The ranker goes from the raw request to the priced top 3. A peer is given its input already encoded, and only scores it.
"""

import shutil
import tempfile
from collections.abc import Callable, Mapping
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import yaml

from benchmarks.accuracy.datasets import Split
from benchmarks.accuracy.product import SETTINGS
from benchmarks.accuracy.tuning import Fitted
from benchmarks.harness import timed
from installcast import Ranker
from installcast.lake import Project
from installcast.schema.columns import stored_name
from tests.serving.storing import store_table

ADS = 1000
_REQUESTS, _WARM_UP, _TOP_K = 200, 10, 3


def measure(split: Split, folder: Path, peers: Mapping[str, Fitted]) -> dict[str, Any]:
    """`folder` holds installcast's run on the split. The data set's first demand field names an ad."""
    demand = split.data.settings["features"]["demand"]
    ads = split.training[demand].drop_duplicates(demand[0])[:ADS]
    rows = split.test.drop(columns=[*demand, split.data.label]).sample(_REQUESTS, random_state=0)
    requests = rows.to_dict("records")
    parsed = split.data.parsed
    pairs = [parsed.loc[[row]].drop(columns=demand).merge(parsed.loc[ads.index, demand], "cross") for row in rows.index]
    with tempfile.TemporaryDirectory() as scratch:
        ranker = _ranker(Path(shutil.copytree(folder, Path(scratch, "copy"))), ads)
        calls = {"installcast": [partial(ranker.rank, {"features": each, "k": _TOP_K}) for each in requests]}
        for name, peer in peers.items():
            calls[name] = [partial(peer.predict, peer.encode(each)) for each in pairs]
        p50 = {name: _median_ms(each) for name, each in calls.items()}
    speedups = {f"speedup_vs_{name}": p50[name] / p50["installcast"] for name in peers}
    return speedups | {"ranking": {"data": split.data.name, "ads": len(ads), "p50_cpu_ms": p50}}


def _ranker(folder: Path, ads: pd.DataFrame) -> Ranker:
    settings = yaml.safe_load((folder / SETTINGS).read_text())
    settings["tables"] = {"ads": {"path": "ads.csv", "key": ads.columns[0], "columns": {"bid": "bid"}}}
    (folder / SETTINGS).write_text(yaml.safe_dump(settings))
    project = Project.open(folder / SETTINGS)
    catalogue = {stored_name(name): pa.array(list(values)) for name, values in ads.assign(bid="1").items()}
    store_table(project, "admitted/ads", date(2000, 1, 1), pa.table(catalogue))
    ranker = Ranker(project)
    if ranker.problems or len(ranker.rank({"features": {}, "k": _TOP_K}).ads) < _TOP_K:
        raise RuntimeError(f"the ranker does not serve the catalogue: {ranker.problems}")
    return ranker


def _median_ms(calls: list[Callable[[], Any]]) -> float:
    return 1000 * float(np.median([timed(call).cpu_seconds for call in calls][_WARM_UP:]))
