"""The example scorer as it was first released. Users have ported it, so leave it as it is."""

import json
import math
from bisect import bisect_right
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

Record = dict[str, Any]


@cache
def table(path: Path, keys: tuple[str, ...], value: str) -> dict[tuple[Any, ...], Any]:
    records = map(json.loads, path.read_text().splitlines())
    return {tuple(str(record[key]) for key in keys): record[value] for record in records}


def looked_up(folder: Path, lookups: list[Record], row: Record) -> Record:
    for lookup in lookups:
        row = table(folder / lookup["file"], ("key",), "row").get((row.get(lookup["on"]),), {}) | row
    return row


def code(folder: Path, model: Record, field: str, value: Any) -> int:
    edges = table(folder / model["bins"], ("field",), "edges").get((field,))
    if edges is None:
        return int(table(folder / model["values"], ("field", "value"), "code").get((field, value or ""), 0))
    try:
        return 0 if math.isnan(float(value)) else bisect_right(edges, float(value)) + 1
    except (TypeError, ValueError):
        return 0


def probability(folder: Path, model: Record, row: Record, time: datetime) -> float:
    row, utc = looked_up(folder, model["lookups"], row), time.astimezone(UTC)
    clock = {"hour_of_day": str(utc.hour), "day_of_week": str(utc.isoweekday())}
    codes = {}
    for field in model["fields"]:
        value = clock[field["time"]] if "time" in field else row.get(field["column"])
        codes[field["name"]] = code(folder, model, field["name"], value)
    weights, margin = table(folder / model["weights"], ("term", "codes"), "weight"), model["intercept"]
    for number, term in enumerate(model["terms"]):
        margin += weights.get((str(number), str([codes[name] for name in term["fields"]])), term["otherwise"])
    return 1 / (1 + math.exp(-margin))


def score(folder: Path, index: Record, row: Record, time: datetime) -> dict[str, float]:
    """`index` is export.json. `row` holds text, under the column names of the logs."""
    vertical = looked_up(folder, index["vertical"]["lookups"], row).get(index["vertical"]["column"])
    own = {model["task"]: model for model in index["models"] if model["vertical"] == vertical}
    models = {model["task"]: model for model in index["models"] if model["vertical"] == "global"} | own
    return {f"p{task}": probability(folder, model, row, time) for task, model in models.items()}
