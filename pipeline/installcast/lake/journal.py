"""An append-only sequence of JSON documents. Creating the next number is the lake's only conditional write."""

import json
import re
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from installcast.lake.manifest import FORMAT_VERSION
from installcast.lake.storage import Storage
from installcast.schema.errors import DamagedError, InputError

Entry = TypeVar("Entry", bound=BaseModel)


class Journal(Generic[Entry]):
    def __init__(self, storage: Storage, prefix: str, entry_type: type[Entry]) -> None:
        self._storage = storage
        self._prefix = prefix
        self._entry_type = entry_type

    def entries(self) -> list[Entry]:
        return [self._read(key) for key in self._keys()]

    def latest(self) -> Entry | None:
        keys = self._keys()
        return self._read(keys[-1]) if keys else None

    def entry(self, number: int) -> Entry:
        return self._read(self._key(number))

    def append(self, decide: Callable[[Entry | None], Entry | None]) -> Entry | None:
        """Add the entry that `decide` makes of the latest one, if any. A writer that loses a race decides again."""
        while True:
            keys = self._keys()
            entry = decide(self._read(keys[-1]) if keys else None)
            if entry is None:
                return None
            number = int(keys[-1].rpartition("/")[2].removesuffix(".json")) + 1 if keys else 1
            if self._storage.create(self._key(number), entry.model_dump_json(indent=1).encode()):
                return entry

    def trim(self, kept: int) -> None:
        """Remove all but the newest entries. Keep more than can be written while another writer decides."""
        for key in self._keys()[:-kept]:
            self._storage.delete(key)

    def _key(self, number: int) -> str:
        return f"{self._prefix}/{number:08d}.json"

    def _keys(self) -> list[str]:
        return [key for key in self._storage.keys(self._prefix) if journal_of(key) == self._prefix]

    def _read(self, key: str) -> Entry:
        return read_document(self._storage, key, self._entry_type)


def journal_of(key: str) -> str | None:
    """The journal of which the object is an entry. What file managers and editors leave behind belongs to none."""
    prefix, _, name = key.rpartition("/")
    return prefix if re.fullmatch(r"\d{8}\.json", name) else None


def read_document(storage: Storage, key: str, document_type: type[Entry]) -> Entry:
    """Read stored JSON, refusing a format newer than this release knows. A type may have a `NEWEST_FORMAT`."""
    newest = getattr(document_type, "NEWEST_FORMAT", FORMAT_VERSION)
    try:
        content: dict[str, Any] = json.loads(storage.get(key))
        if content.get("format", newest) > newest:
            raise InputError(
                f"{storage.address(key)} has format {content['format']}, written by a newer installcast;"
                f" this one reads up to format {newest}, so upgrade it"
            )
        return document_type.model_validate(content)
    except (ValueError, TypeError, AttributeError, FileNotFoundError) as error:
        raise DamagedError(f"{storage.address(key)} is missing or damaged: {str(error).splitlines()[0]}") from error
