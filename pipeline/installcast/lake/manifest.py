"""A manifest records what a step made and from what; a step says how to make it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from installcast.schema.days import parse_day
from installcast.schema.hashing import fingerprint

FORMAT_VERSION = 1


class Manifest(BaseModel, frozen=True):
    format: int = FORMAT_VERSION
    kind: str
    key: str
    version: int
    settings: dict[str, Any]
    inputs: dict[str, str]  # the digest of each upstream manifest
    fingerprint: str  # of the version, the settings and the inputs
    digest: str  # changes when the content does, so that an unchanged result leaves later steps fresh
    files: dict[str, list[str]]  # object keys, by table
    facts: dict[str, Any]
    cleaned: bool = False  # past the retention period: its rows are gone, and it is never built again

    @property
    def name(self) -> str:
        return f"{self.kind}/{self.key}"

    @property
    def day(self) -> date:
        return parse_day(self.key)


@dataclass
class Output:
    """What a step's build fills in. Nothing is visible to readers until the build has returned."""

    scratch: Path
    prefix: str
    files: dict[str, list[str]] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    digest: str | None = None  # by default the fingerprint
    written: dict[str, Path] = field(default_factory=dict)

    def path(self, table: str, name: str | None = None) -> Path:
        """Where to write a file of `table`. Its name is `<table>.parquet` unless one is given."""
        name = name or f"{table}.parquet"
        key = f"{self.prefix}/{name}"
        self.files.setdefault(table, []).append(key)
        self.written[key] = self.scratch / name
        self.written[key].parent.mkdir(parents=True, exist_ok=True)
        return self.written[key]


@dataclass(frozen=True)
class Step:
    """One cacheable piece of work. `build` may depend on nothing but `inputs` and `settings`."""

    kind: str
    key: str  # holds no slash; usually a day
    build: Callable[[Output], None]
    inputs: Sequence[Manifest] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)  # JSON
    version: int = 1  # raise it when the same inputs would now give another result

    @property
    def day(self) -> date:
        return parse_day(self.key)

    @cached_property
    def input_digests(self) -> dict[str, str]:
        return dict(sorted((manifest.name, manifest.digest) for manifest in self.inputs))

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint([self.kind, self.key, self.version, dict(self.settings), self.input_digests])
