"""Score rows from the folder that `installcast export` writes, with the standard library alone.

It reads both formats. For format 1, a port can leave out `list_values` and `summed_vectors`.
`python scorer.py FOLDER` checks itself against the folder's sample scores.
"""

import json
import math
import re
import sys
import zlib
from bisect import bisect_right
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

Record = dict[str, Any]


@cache
def table(path: Path, keys: tuple[str, ...], value: str) -> dict[tuple[Any, ...], Any]:
    records = map(json.loads, path.read_text().splitlines())
    return {tuple(str(record[key]) for key in keys): record[value] for record in records}


def canonical(text: str | None) -> str:
    """The one spelling of an id, or "" for none."""
    if text is None or text in ("\\N", "NULL", "null"):
        return ""
    if re.fullmatch("[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}", text):
        return text.lower()
    return text.partition(".")[0] if re.fullmatch("-?(0|[1-9][0-9]*)[.]0+", text) else text


def user_of(index: Record, row: Record) -> str:
    ids = (canonical(row.get(column)) for column in index["user"]["columns"])
    return next((user for user in ids if user and user not in index["user"]["placeholders"]), "")


def looked_up(folder: Path, lookups: list[Record], row: Record, user: str) -> Record:
    for lookup in lookups:
        key = user if lookup["by_user"] else canonical(row.get(lookup["on"]))
        row = table(folder / lookup["file"], ("key",), "row").get((key,), {}) | row
    return row


def code(folder: Path, model: Record, field: str, value: Any) -> int:
    edges = table(folder / model["bins"], ("field",), "edges").get((field,))
    if edges is None:
        codes = table(folder / model["values"], ("field", "value"), "code")
        return int(codes.get((field, value or "")) or codes.get((field, canonical(value)), 0))
    try:
        return 0 if math.isnan(float(value)) else bisect_right(edges, float(value)) + 1
    except (TypeError, ValueError):
        return 0


def list_values(text: str | None, separator: str | None, max_values: int) -> list[str]:
    """The values that count, of separated text or a JSON array."""
    text = (text or "").strip()
    items: list[Any] = text.split(separator) if separator else [text]
    if text.startswith("["):
        with suppress(ValueError):
            items = json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
    values = {canonical(item.strip() if isinstance(item, str) else json.dumps(item)) for item in items} - {""}
    return sorted(values, key=lambda value: (zlib.crc32(value.encode()), value))[:max_values] or [""]


def summed_vectors(folder: Path, model: Record, number: int, side: str, codes: dict[str, list[int]]) -> list[float]:
    factors, vectors = (
        model["factors"][number],
        table(folder / model["vectors"], ("factors", "side", "field", "code"), "vector"),
    )
    total = [0.0] * factors["rank"]
    for name in factors[side]:
        for each in codes[name]:
            for place, entry in enumerate(vectors.get((str(number), side, name, str(each)), ())):
                total[place] += entry / math.sqrt(len(codes[name]))
    return total


def probability(folder: Path, model: Record, row: Record, user: str, time: datetime) -> float:
    row, utc = looked_up(folder, model["lookups"], row, user), time.astimezone(UTC)
    clock = {"hour_of_day": str(utc.hour), "day_of_week": str(utc.isoweekday())}
    codes = {}
    for field in model["fields"]:
        value = clock[field["time"]] if "time" in field else user if "by_user" in field else row.get(field["column"])
        values = list_values(value, **field["list"]) if "list" in field else [value]
        codes[field["name"]] = [code(folder, model, field["name"], each) for each in values]
    weights, margin = table(folder / model["weights"], ("term", "codes"), "weight"), model["intercept"]
    for number, term in enumerate(model["terms"]):
        keys = [(str(number), str(list(each))) for each in product(*(codes[name] for name in term["fields"]))]
        margin += sum(weights.get(key, term["otherwise"]) for key in keys) / math.sqrt(len(keys))
    for number in range(len(model.get("factors", ()))):
        request, ad = (summed_vectors(folder, model, number, side, codes) for side in ("request", "ad"))
        margin += sum(first * second for first, second in zip(request, ad, strict=True))
    return 1 / (1 + math.exp(-margin))


def score(folder: Path, index: Record, row: Record, time: datetime) -> dict[str, float]:
    """`index` is export.json. `row` holds text, under the column names of the logs."""
    user = user_of(index, row)
    vertical = looked_up(folder, index["vertical"]["lookups"], row, user).get(index["vertical"]["column"])
    own = {model["task"]: model for model in index["models"] if model["vertical"] == vertical}
    models = {model["task"]: model for model in index["models"] if model["vertical"] == "global"} | own
    return {f"p{task}": probability(folder, model, row, user, time) for task, model in models.items()}


def check(folder: Path) -> None:
    index, errors = json.loads((folder / "export.json").read_text()), []
    for sample in map(json.loads, (folder / "samples.jsonl").read_text().splitlines()):
        scores = score(folder, index, sample["row"], datetime.fromisoformat(sample["time"]))
        errors += [abs(scores[name] - sample[name]) for name in ("pctr", "pcvr") if sample[name] is not None]
    print(f"{len(errors)} scores; the largest error is {max(errors):.1e}")
    sys.exit(max(errors) > 1e-9)


if __name__ == "__main__":
    check(Path(sys.argv[1]))
