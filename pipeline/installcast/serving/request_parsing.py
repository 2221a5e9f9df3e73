"""From a request's columns to a row as ingest would have stored it."""

import json
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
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
from installcast.serving.messages import LONGEST_ID, built_in_value

_LONGEST_NAME, _DEEPEST, _LONGEST_TIME = 1000, 50, 100
_LONGEST_VALUE, _LONGEST_LIST = 100_000, 10_000  # in characters, and in values
_MOST_UNREAD_NAMES, _MOST_UNREAD_CHARACTERS = 30_000, 1_000_000
_NAMES_KEPT = 4096
_LAYOUTS_KEPT, _LONGEST_LAYOUT = 256, 8000  # the latter in characters of all names
_BOOLEANS = {True: ("true", "True", "TRUE", "1", "t"), False: ("false", "False", "FALSE", "0", "f")}


class _UnreadNames(set[str]):
    """Of one request. Finding that a name is not read takes time, so they are limited."""

    characters = 0

    def note(self, name: str) -> None:
        self.add(name)
        self.characters += len(name)
        if len(self) > _MOST_UNREAD_NAMES or self.characters > _MOST_UNREAD_CHARACTERS:
            raise InputError(
                f"the columns that no model reads have over {_MOST_UNREAD_NAMES:,} names,"
                f" or over {_MOST_UNREAD_CHARACTERS:,} characters in their names"
            )


@dataclass(frozen=True, slots=True)
class RequestLayout:
    """Of requests with the same names. A value that only encoders read stays raw, and is parsed if they lack it."""

    raw: dict[str, str]  # the request's names, by column
    others: list[str]
    parse: Callable[[str, str, object], Value]  # from the column, the name and the raw value
    by_encoder: dict[object, Any]  # what each has worked out for these names


RawValues = tuple[RequestLayout, Mapping[str, Any]]  # with the request's features


class RequestParser:
    def __init__(
        self,
        settings: Settings,
        models: Iterable[Model],
        tables: Collection[FeatureTable],
        texts: Collection[str | None],
        amounts: Iterable[str],
        encoded: Collection[str],
    ) -> None:
        """`texts` and `amounts` are the columns that the ranker reads besides those of the models and tables.

        `encoded` are those that every request for the catalogue encodes, so that none escapes its checks.
        """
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
        times = {*self._times, *(given for _, given, _ in self._built_in)}
        self._read = {*self._knows, *self._numeric, *self._users, *times, *texts}
        # These are looked up, answered or logged for each ad.
        self._ids = {*texts, *self._users, *(table.lookup.on for table in tables)}
        self._stored = lru_cache(maxsize=_NAMES_KEPT)(_checked_name)
        self._column_of: dict[str, str] = {}  # by the name in a request; only those that are read
        self._may_stay_raw = set(encoded) - self._ids - self._lists - times
        self._layouts: dict[tuple[str, ...], RequestLayout] = {}

    def request(self, features: Mapping[str, Any], time: datetime | str | float | None) -> Row:
        row = self._columns(features, _UnreadNames()) if features else {}
        if self._users:
            cells = [str(cell) for column in self._users if (cell := row.get(column)) is not None]
            row["user_id"] = first_user(cells, self.placeholders)
        if self._built_in:
            moment = self._moment(next(filter(None, map(row.get, self._times)), None) if time is None else time)
            for name, given, of_time in self._built_in:
                row[name] = row.get(given) or str(of_time(moment))
        return row

    def catalogue_request(
        self, features: Mapping[str, Any], time: datetime | str | float | None
    ) -> tuple[Row, RawValues | None]:
        """As `request`, but the row lacks the columns that stay raw."""
        layout = self._layouts.get(names := tuple(features)) or self._layout(names)
        if layout is None:
            return self.request(features, time), None
        others = {name: features[name] for name in layout.others} if layout.others else {}
        return self.request(others, time), (layout, features)

    def ads(self, ads: Iterable[str | int | Mapping[str, Any]], ad_column: str) -> list[Row]:
        unread = _UnreadNames()
        return [{ad_column: str(ad)} if isinstance(ad, str | int) else self._columns(ad, unread) for ad in ads]

    def _layout(self, names: tuple[str, ...]) -> RequestLayout | None:
        if sum(map(len, names)) > _LONGEST_LAYOUT:
            return None
        columns = list(map(self._stored, names))
        once = self._may_stay_raw.intersection(column for column, count in Counter(columns).items() if count == 1)
        raw = {column: name for column, name in zip(columns, names, strict=True) if column in once}
        others = [name for column, name in zip(columns, names, strict=True) if column not in once]
        if len(self._layouts) >= _LAYOUTS_KEPT:
            self._layouts.clear()
        self._layouts[names] = layout = RequestLayout(raw, others, self._cell, {})
        return layout

    def _cell(self, column: str, name: str, given: object) -> Value:
        value = self._value(column, name, given)
        return self._number(value) if type(value) is str and "," in value and column in self._numeric else value

    def _number(self, text: str) -> str | None:
        return number_text(text, ".") or (number_text(text, ",") if self._decimal_comma else None)

    def _columns(self, given: Mapping[str, Any], unread: _UnreadNames) -> Row:
        """Only those that are read, since the row is copied for each ad."""
        row: Row = {}
        self._add(row, given.items(), unread, 0)
        for column in self._numeric:
            if type(text := row.get(column)) is str and "," in text:
                row[column] = self._number(text)
        return row

    def _add(self, row: Row, given: Iterable[tuple[str, Any]], unread: _UnreadNames, depth: int) -> None:
        known = self._column_of.get
        for name, value in given:
            if column := known(name) or self._column(name, unread):
                # The plain strip is the quicker, and nearly always finds nothing.
                if type(value) is str and value.strip() is value and len(value) <= LONGEST_ID:
                    row[column] = value or None
                elif column in self._lists and _is_list(value):
                    row[column] = self._list(column, name, value)
                else:
                    row[column] = self._value(column, name, value)
            elif isinstance(value, dict) and depth < _DEEPEST:
                members: Row = {}
                self._add(members, _members(name, value), unread, depth + 1)
                for member, cell in members.items():
                    row.setdefault(member, cell)  # a flat key wins over a member of the same name

    def _column(self, name: str, unread: _UnreadNames) -> str | None:
        if name in unread:
            return None
        if (column := self._stored(name)) not in self._read:
            unread.note(name)
            return None
        if len(self._column_of) >= _NAMES_KEPT:
            self._column_of.clear()
        self._column_of[name] = column
        return column

    def _list(self, column: str, name: str, items: Collection[object]) -> str:
        if len(items) > _LONGEST_LIST:
            raise InputError(f"{name[:100]!r} has over {_LONGEST_LIST:,} values")
        return json.dumps([self._value(column, name, item) for item in items], ensure_ascii=False)

    def _value(self, column: str, name: str, given: object) -> Value:
        """JSON does not say how the log spelt a number, so take the first spelling that a model or table knows."""
        value = built_in_value(given)
        if value is None or (isinstance(value, float) and not math.isfinite(value)):
            return None
        if isinstance(value, str):
            if len(value := value.strip(SPACES)) > (longest := LONGEST_ID if column in self._ids else _LONGEST_VALUE):
                raise InputError(f"{name[:100]!r} is over {longest:,} characters")
            return value or None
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
        if len(text) > _LONGEST_TIME:
            return None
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


def _members(name: str, nested: Mapping[Any, Any]) -> Iterable[tuple[str, Any]]:
    return ((f"{name}.{key}", member) for key, member in nested.items())


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple | set | frozenset) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _spellings(number: float) -> Sequence[str]:
    if isinstance(number, bool):
        return _BOOLEANS[number]
    if number == int(number):
        return (str(int(number)),)  # `7.0` is the same id
    return (repr(number), f"{number!r}0")
