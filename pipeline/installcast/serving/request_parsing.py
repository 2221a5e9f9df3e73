"""From a request's columns to a row as ingest would have stored it."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from installcast.config import Settings
from installcast.model import ListEncoder, Model, Vocabulary
from installcast.schema.columns import BUILT_IN_FIELDS, stored_name
from installcast.schema.errors import InputError
from installcast.schema.ids import first_user, placeholder_ids
from installcast.schema.times import DAY_FIRST, FIRST_YEAR, LAST_YEAR, MONTH_FIRST, in_utc, parse_time
from installcast.schema.values import SPACES, number_text
from installcast.serving.feature_tables import FeatureTable, Row, Value
from installcast.serving.messages import built_in_value

_LONGEST_NAME, _DEEPEST = 1000, 50
_BOOLEANS = {True: ("true", "True", "TRUE", "1", "t"), False: ("false", "False", "FALSE", "0", "f")}


class RequestParser:
    def __init__(
        self,
        settings: Settings,
        models: Iterable[Model],
        tables: Iterable[FeatureTable],
        texts: Iterable[str | None],
        amounts: Iterable[str],
    ) -> None:
        """`texts` and `amounts` are the columns that the ranker reads besides those of the models and tables."""
        log = settings.main_log
        self._users, self.placeholders = log.stored_columns("user"), placeholder_ids(log.placeholder_users)
        self._times = log.stored_columns("serve_time", "time")
        self._zone, self._time_format = ZoneInfo(log.time_zone), log.time_format
        self._numeric = set(amounts)
        self._decimal_comma = any(source.decimal == "," for source in settings.sources.values())
        # For each column, tests of whether some model or table knows a text.
        self._knows: dict[str, list[Callable[[str], object]]] = {}
        self._lists: set[str] = set()
        for model in models:
            for field in model.fields:
                if isinstance(encoder := model.encoders[field.name], ListEncoder):
                    self._lists.add(field.column)
                    encoder = encoder.vocabulary
                if isinstance(encoder, Vocabulary):
                    self._knows.setdefault(field.column, []).append(encoder.encode_one)
                elif field.column.startswith("c_"):
                    self._numeric.add(field.column)
        for table in tables:
            self._knows.setdefault(table.lookup.on, []).append(table.position_of.__contains__)
        self._built_in: list[tuple[str, str, Callable[[datetime], int]]] = [
            (name, stored_name(name), of_time) for name, (_, of_time) in BUILT_IN_FIELDS.items() if name in self._knows
        ]
        self._read = {*self._knows, *self._numeric, *self._users, *self._times, *texts}
        self._read |= {given for _, given, _ in self._built_in}
        self._stored = lru_cache(maxsize=4096)(_checked_name)

    def request(self, features: Mapping[str, Any], time: datetime | str | float | None) -> Row:
        row = self.columns(features)
        if self._users:
            cells = [str(cell) for column in self._users if (cell := row.get(column)) is not None]
            row["user_id"] = first_user(cells, self.placeholders)
        if self._built_in:
            moment = self._moment(next(filter(None, map(row.get, self._times)), None) if time is None else time)
            for name, given, of_time in self._built_in:
                row[name] = row.get(given) or str(of_time(moment))
        return row

    def columns(self, given: Mapping[str, Any]) -> Row:
        row: Row = {}
        self._add(row, given)
        for column in self._numeric:
            if isinstance(text := row.get(column), str) and "," in text:
                row[column] = number_text(text, ".") or (number_text(text, ",") if self._decimal_comma else None)
        return row

    def _add(self, row: Row, given: Mapping[str, Any], depth: int = 0) -> None:
        stored = self._stored
        for name, value in given.items():
            if type(value) is str:
                # The plain strip is the quicker, and nearly always finds nothing.
                row[stored(name)] = (value if value.strip() is value else value.strip(SPACES)) or None
                continue
            if (column := stored(name)) in self._lists and _is_list(value):
                row[column] = json.dumps([self._value(column, name, item) for item in value], ensure_ascii=False)
            elif column in self._read:
                row[column] = self._value(column, name, value)
            if isinstance(value, dict) and depth < _DEEPEST:
                members: Row = {}
                self._add(members, {f"{name}.{key}": member for key, member in value.items()}, depth + 1)
                row.update(members | row)  # a flat key wins over a member of the same name

    def _value(self, column: str, name: str, given: object) -> Value:
        """JSON does not say how the log spelt a number, so take the first spelling that a model or table knows."""
        value = built_in_value(given)
        if value is None or (isinstance(value, float) and not math.isfinite(value)):
            return None
        if isinstance(value, str):
            return value.strip(SPACES) or None
        if not isinstance(value, int | float):
            nested = ", or a list of those" if column in self._lists else ""
            raise InputError(f"{name[:100]!r} must be text, a number, true, false or null{nested}")
        if isinstance(value, int) and value.bit_length() > 256:
            raise InputError(f"{name[:100]!r} is too large a number; send it as text")
        if column in self._numeric:
            return float(value)
        spellings = _spellings(value)
        for text in spellings if len(spellings) > 1 else ():
            for knows in self._knows.get(column, ()):
                if knows(text):
                    return text
        return spellings[0]

    def _moment(self, time: datetime | str | float | None) -> datetime:
        if time is None:
            return datetime.now(UTC)
        moment = in_utc(time, self._zone) if isinstance(time, datetime) else self._parsed(str(time).strip(SPACES))
        if moment is None:
            raise InputError(f"{str(time)[:60]!r} is not a time from {FIRST_YEAR} to {LAST_YEAR} in a known format")
        return moment

    def _parsed(self, text: str) -> datetime | None:
        """As ingest reads it, or else in any spelling that leaves no doubt."""
        zone, stated = self._zone, self._time_format
        if moment := (stated and parse_time(text, zone, stated)) or parse_time(text, zone):
            return moment
        readings = {parse_time(text, zone, dates=order) for order in (DAY_FIRST, MONTH_FIRST)} - {None}
        if len(readings) > 1:
            raise InputError(f"{text[:60]!r} is ambiguous, as the day or the month may come first; set time_format")
        if readings:
            return readings.pop()
        with suppress(ValueError):
            return None if text.isdigit() else in_utc(datetime.fromisoformat(text.upper()), zone)
        return None


def _checked_name(name: str) -> str:
    if len(name) > _LONGEST_NAME:
        raise InputError(f"{name[:60]!r}... is too long for a column's name")
    return stored_name(name)


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple | set | frozenset) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _spellings(number: float) -> Sequence[str]:
    if isinstance(number, bool):
        return _BOOLEANS[number]
    if number == int(number):
        return (str(int(number)),)  # `7.0` is the same id
    return (repr(number), f"{number!r}0")
