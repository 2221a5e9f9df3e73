"""The values of a list field's cell. Training, `predict`, the daily checks and the ranker all read a list here."""

import json
import math
import re
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

from installcast.schema.errors import InputError
from installcast.schema.ids import canonical_id
from installcast.schema.values import SPACES

MAX_VALUES = 100

_read_json = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False).decode
# An item of `['a', 'b']` or `[a, b]`, as pandas and warehouses print a list into a CSV file.
_PRINTED_ITEM = re.compile(r""" *(?:'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^,]+))""")


def list_values(cell: Any, separator: str | None = None, max_values: int | None = None) -> list[str]:
    """The distinct values of a Python list, a JSON array's text or separated text, in `sample_order`.

    Order, repeats, surrounding spaces, empty items and the spelling of an id make no difference.
    """
    return sample_order(set(map(item_value, list_items(cell, separator))) - {""})[:max_values]


def sample_order(values: Iterable[str]) -> list[str]:
    """By CRC-32, so that the first values of a long list are a fixed sample that favours no part of the alphabet."""
    return sorted(values, key=lambda value: (zlib.crc32(value.encode(errors="replace")), value))


def list_items(cell: Any, separator: str | None) -> Sequence[Any]:
    """The items as they are written. Ingest stores a Parquet or JSON list as the text of a JSON array."""
    if not isinstance(cell, str):
        return cell if isinstance(cell, list | tuple) else [cell]
    text = cell.strip(SPACES)
    if text.startswith("[") and text.endswith("]"):
        try:
            items: list[Any] = _read_json(text)
        except (ValueError, RecursionError):
            if separator == ",":
                return [re.sub(r"\\(['\"\\])", r"\1", "".join(item)) for item in _PRINTED_ITEM.findall(text[1:-1])]
        else:
            if "{" in text or "[" in text[1:]:  # a stray object is one value, as it is in a plain column
                return [json.dumps(item) if isinstance(item, list | dict) else item for item in items]
            return items
    return text.split(separator) if separator else [text]


def item_value(item: Any) -> str:
    """The item's canonical id, or '' for an empty one."""
    if isinstance(item, str):
        return canonical_id(item.strip(SPACES)) or ""
    if item is None or (isinstance(item, float) and not math.isfinite(item)):
        return ""
    if isinstance(item, int | float):
        return item_value(str(item).lower())
    raise InputError(f"a list can hold only text, numbers, true and false, and one holds {str(item)[:60]}")
