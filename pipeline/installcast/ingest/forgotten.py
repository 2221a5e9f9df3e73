"""The users who have been forgotten, as salted hashes, and finding them in rows and in text."""

import re
import secrets
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self

import pyarrow as pa
from pydantic import BaseModel

from installcast.config import Settings
from installcast.ingest import values
from installcast.lake import Journal, Lake
from installcast.lake.engine import DuckDB
from installcast.lake.manifest import FORMAT_VERSION
from installcast.lake.storage import FORGOTTEN
from installcast.schema.columns import sql_text, stored_name
from installcast.schema.hashing import stable_hash
from installcast.schema.ids import canonical_id, canonical_id_sql

MASK = "(forgotten)"
USER = "user"  # what an id is of; the others are logs' names and `request`

_WORD_STARTS = re.compile(r"(?<![^\W_])(?=\S)")


class Erasure(BaseModel, frozen=True):
    """An entry of the journal. One `forget` adds its users, then what was linked to them, and then that it finished."""

    format: int = FORMAT_VERSION
    recorded_at: datetime
    actor: str
    reason: str
    salt: str  # the same in every entry
    hashes: list[int] = []
    lengths: list[int] = []  # of the users' ids, which spare hashing every part of a text
    finished: bool = False


def erasure_journal(lake: Lake) -> Journal[Erasure]:
    return Journal(lake.storage, FORGOTTEN, Erasure)


@dataclass(frozen=True)
class Forgotten:
    salt: str = field(default_factory=lambda: secrets.token_hex(16))
    hashes: frozenset[int] = frozenset()
    lengths: frozenset[int] = frozenset()

    @classmethod
    def read(cls, lake: Lake) -> Self:
        entries = erasure_journal(lake).entries()
        hashes = frozenset(each for entry in entries for each in entry.hashes)
        lengths = frozenset(each for entry in entries for each in entry.lengths)
        return cls(entries[0].salt, hashes, lengths) if entries else cls()

    def plus(self, ids: Collection[str], of: str = USER) -> Self:
        """With those canonical ids too."""
        hashes = self.hashes | {self.hash_of(stable_hash(each), of) for each in ids}
        return replace(self, hashes=hashes, lengths=self.lengths.union(map(len, ids) if of == USER else ()))

    def hash_of(self, key: int, of: str = USER) -> int:
        """From an id's `stable_hash`, since some tables hold only that, as `user_key`."""
        return stable_hash(f"{self.salt}:{of}:{key}")

    def is_user(self, text: str) -> bool:
        user = canonical_id(text) or ""
        return len(user) in self.lengths and self.hash_of(stable_hash(user)) in self.hashes

    def mentions(self, text: str) -> Iterator[tuple[int, int]]:
        """Where users' ids stand in the text with no letter or digit beside them, from left to right."""
        end, lengths = 0, sorted(self.lengths, reverse=True)
        for start in (found.start() for found in _WORD_STARTS.finditer(text)) if lengths else ():
            for stop in (start + length for length in lengths if end <= start <= len(text) - length):
                if not text[stop : stop + 1].isalnum() and self.is_user(text[start:stop]):
                    yield start, (end := stop)

    def masked_row(self, reason: str, text: str | None) -> tuple[str, str | None]:
        """Of a quarantined row, whose cells cannot be told apart. One that may be a forgotten user's loses its text."""
        quoted = [(start, end) for start, end in self.mentions(reason) if "'" in reason[:start] and "'" in reason[end:]]
        return masked(reason, quoted), None if text and any(self.mentions(text)) else text

    def load(self, engine: DuckDB) -> None:
        """As the table `forgotten`."""
        engine.load("forgotten", pa.table({"hash": pa.array(self.hashes, pa.int64())}))

    def hash_sql(self, column: str, of: str = USER) -> str:
        key = column if column == "user_key" else values.stable_hash(canonical_id_sql(column))
        return values.stable_hash(f"{sql_text(f'{self.salt}:{of}:')} || {key}")

    def row_hashes(self, settings: Settings, source: str | None, columns: Collection[str]) -> list[str]:
        """SQL for each hash by which a row may be a forgotten user's. With no `source`, it is derived from the logs."""
        own = "user_id" if "user_id" in columns else "user_key"
        hashes = [self.hash_sql(name) for name in (own, *sorted(user_columns(settings, source))) if name in columns]
        if "parent_id" in columns and (parent := parent_log(settings, source)):
            anonymous = "user_id IS NULL" if "user_id" in columns else "TRUE"
            hashes.append(f"CASE WHEN {anonymous} THEN {self.hash_sql('parent_id', parent)} END")
        return hashes


def masked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    for start, end in reversed(list(spans)):
        text = text[:start] + MASK + text[end:]
    return text


def parent_log(settings: Settings, source: str | None) -> str | None:
    """The log whose rows those of `source` name by id."""
    return {"clicks": "impressions", "conversions": "clicks" if settings.logs.clicks else "impressions"}.get(
        source or ""
    )


def user_columns(settings: Settings, source: str | None = None) -> set[str]:
    """The stored names of the columns that hold users' ids in a source, or else in what is made of the logs.

    A column that is the user in one log is so in the others too, unless it has another role there.
    """
    names = {column for log in settings.logs.named.values() for column in log.stored_columns("user")}
    if users := settings.tables.users:
        names.add(stored_name(users.joins or users.key))
    if table := settings.tables.named.get(source or ""):
        is_of_users = stored_name(table.joins or table.key) in names
        return {stored_name(table.key), *names} if is_of_users else set()
    log = settings.logs.named.get(source or "", settings.main_log)
    return names.difference(log.stored_columns(*log.columns.keys() - {"user"})).union(log.stored_columns("user"))
