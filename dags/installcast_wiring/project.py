"""The project as `installcast deploy` described it, and the names and defaults that follow from that."""

import json
from pathlib import Path
from typing import Any

from airflow.sdk import Asset, AssetAlias

PROJECT: dict[str, Any] = json.loads((Path(__file__).parents[1] / "installcast.json").read_text())


def named(name: str) -> str:
    return f"{PROJECT['prefix']}_{name}"


INGESTED = Asset(named("ingested"))
FEATURES = Asset(named("features"))
POOL = Asset(named("pool"))
POOL_WANTED = Asset(named("pool_wanted"))
APPROVAL_WANTED = Asset(named("approval_wanted"))
# A task always emits its own outlets. Through an alias, it emits only when it chooses to.
REQUESTS = AssetAlias(named("requests"))
