"""From a request's columns to a row as ingest would have stored it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import TypeAdapter

from installcast.config import Settings
from installcast.model import Model, Vocabulary
from installcast.schema.columns import BUILT_IN_FIELDS, stored_name
from installcast.schema.errors import InputError
from installcast.schema.ids import placeholder_ids
from installcast.serving.feature_tables import FeatureTable, Row, Value

_SPACES = " \N{NO-BREAK SPACE}"
_LONGEST_NAME = 1000
_BOOLEANS = {True: ("true", "True", "TRUE", "1", "t"), False: ("false", "False", "FALSE", "0", "f")}
_TIMES = TypeAdapter(datetime)


class RequestParser:
    def __init__(
        self, settings: Settings, models: Iterable[Model], tables: Iterable[FeatureTable], amounts: Iterable[str]
    ) -> None:
        """`amounts` are the columns, besides the models' numeric fields, that hold numbers."""
        log = self._log = settings.main_log
        self._user, self._zone = log.column("user"), ZoneInfo(log.time_zone)
        self.placeholders = placeholder_ids(log.placeholder_users)
        self._times = [column for role in ("serve_time", "time") if (column := log.column(role))]
        self._numeric = set(amounts)
        self._decimal_comma = any(source.decimal == "," for source in settings.sources.values())
        # For each column, tests of whether some model or table knows a text.
        self._knows: dict[str | None, list[Callable[[str], object]]] = {}
        for model in models:
            for field in model.fields:
                if isinstance(encoder := model.encoders[field.name], Vocabulary):
                    self._knows.setdefault(field.column, []).append(encoder.encode_one)
                elif field.column.startswith("c_"):
                    self._numeric.add(field.column)
        for table in tables:
            on = self._user if table.lookup.on == "user_id" else table.lookup.on
            self._knows.setdefault(on, []).append(table.position_of.__contains__)
        self._built_in: list[tuple[str, str, Callable[[datetime], int]]] = [
            (name, stored_name(name), of_time) for name, (_, of_time) in BUILT_IN_FIELDS.items() if name in self._knows
        ]
        self._stored = lru_cache(maxsize=4096)(_checked_name)

    def request(self, features: Mapping[str, Any], time: datetime | None) -> Row:
        row = self.columns(features)
        if self._user:
            row["user_id"] = None if (user := row.get(self._user)) in self.placeholders else user
        if self._built_in:
            moment = self._in_utc(time or self._logged_time(row) or datetime.now(UTC))
            for name, given, of_time in self._built_in:
                row[name] = row.get(given) or str(of_time(moment))
        return row

    def columns(self, given: Mapping[str, Any]) -> Row:
        stored = self._stored
        row: Row = {
            (column := stored(name)): (value.strip(_SPACES) or None)
            if type(value) is str
            else self._value(column, name, value)
            for name, value in given.items()
        }
        for column in self._numeric:
            if isinstance(text := row.get(column), str) and "," in text:
                row[column] = self._with_point(text)
        return row

    def _with_point(self, number: str) -> str:
        if number.rfind(".") > number.rfind(","):
            return number.replace(",", "")
        return number.replace(".", "").replace(",", ".") if self._decimal_comma else number

    def _value(self, column: str, name: str, value: object) -> Value:
        """JSON does not say how the log spelt a number, so take the first spelling that a model or table knows."""
        if value is None or (isinstance(value, float) and not math.isfinite(value)):
            return None
        if isinstance(value, datetime):
            return value.isoformat()
        if not isinstance(value, str | int | float):
            raise InputError(f"{name[:100]!r} must be text, a number, true, false or null")
        if isinstance(value, int) and value.bit_length() > 256:
            raise InputError(f"{name[:100]!r} is too large a number; send it as text")
        if column in self._numeric and not isinstance(value, str):
            return float(value)
        spellings = _spellings(value)
        for text in spellings:
            for knows in self._knows.get(column, ()):
                if knows(text):
                    return text
        return spellings[0]

    def _logged_time(self, row: Row) -> datetime | None:
        text = next((str(row[column]) for column in self._times if row.get(column)), None)
        if text is None:
            return None
        if self._log.time_format:
            with suppress(ValueError):
                return datetime.strptime(text, self._log.time_format)  # noqa: DTZ007 (the log's zone is applied later)
        with suppress(ValueError):
            return datetime.fromisoformat(text) if not text.isdigit() else _TIMES.validate_python(text)
        with suppress(ValueError):
            return _TIMES.validate_python(text.removesuffix(" UTC") + "Z" * text.endswith(" UTC"))
        raise InputError(f"{text[:60]!r} is not a time in ISO 8601, epoch seconds or milliseconds, or the time_format")

    def _in_utc(self, moment: datetime) -> datetime:
        if not 2000 <= moment.year <= 2099:
            raise InputError(f"{moment.isoformat()} is not a time from 2000 to 2099")
        return (moment if moment.tzinfo else moment.replace(tzinfo=self._zone)).astimezone(UTC)


def _checked_name(name: str) -> str:
    if len(name) > _LONGEST_NAME:
        raise InputError(f"{name[:60]!r}... is too long for a column's name")
    return stored_name(name)


def _spellings(value: str | float) -> Sequence[str]:
    if isinstance(value, str):
        return [str(value).strip(_SPACES)]
    if isinstance(value, bool):
        return _BOOLEANS[value]
    if value == int(value):
        whole = str(int(value))
        return (whole, f"{whole}.0", f"{whole}.00")
    shortest = repr(float(value))
    return (shortest, f"{shortest}0")
