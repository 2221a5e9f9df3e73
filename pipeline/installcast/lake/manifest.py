"""A manifest records what a step made and from what; a step says how to make it."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from installcast.schema.days import parse_day
from installcast.schema.hashing import fingerprint

FORMAT_VERSION = 1
# In place of a table that it has stored itself, in parts, an engine leaves a file with this ending and their keys.
PARTS = ".parts"

Result = TypeVar("Result", bound=BaseModel)


class Manifest(BaseModel, frozen=True):
    format: int = FORMAT_VERSION
    kind: str
    key: str
    version: int
    settings: dict[str, Any]  # the step's parameters
    inputs: dict[str, str]  # the digest of each upstream manifest
    fingerprint: str  # of the version, the settings and the inputs
    digest: str  # changes when the content does, so that an unchanged result leaves later steps fresh
    files: dict[str, list[str]]  # object keys, by table
    facts: dict[str, Any]  # the step's result
    cleaned: bool = False  # past the retention period: its rows are gone, and it is never built again

    @property
    def name(self) -> str:
        return f"{self.kind}/{self.key}"

    @property
    def day(self) -> date:
        return parse_day(self.key)

    def result(self, result_type: type[Result]) -> Result:
        """For what several kinds' results have in common. `Kind.result` gives the whole."""
        return result_type.model_validate(self.facts)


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
    """One cacheable piece of work. `Kind.step` makes one from typed parameters."""

    kind: str
    key: str  # holds no slash; usually a day
    build: Callable[[Output], None]
    inputs: Sequence[Manifest] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)  # JSON
    version: int = 1
    added: Sequence[str] = ()  # dotted names within `settings`; see `Kind.added`
    shared: bool = False  # it is costly, and many tasks need it at once

    @property
    def name(self) -> str:
        return f"{self.kind}/{self.key}"

    @property
    def day(self) -> date:
        return parse_day(self.key)

    @cached_property
    def input_digests(self) -> dict[str, str]:
        return dict(sorted((manifest.name, manifest.digest) for manifest in self.inputs))

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint([self.kind, self.key, self.version, dict(self.settings), self.input_digests])

    def made(self, manifest: Manifest) -> bool:
        """Whether the manifest is of this very step, as far as the release that wrote it stored its parameters."""
        if manifest.fingerprint == self.fingerprint:
            return True
        stored = self._as_stored_in(manifest)
        return manifest.fingerprint == fingerprint([self.kind, self.key, self.version, stored, self.input_digests])

    def changed_params(self, manifest: Manifest) -> list[str]:
        """The dotted names of the parameters that differ from the manifest's."""
        return list(_differences(manifest.settings, json.loads(json.dumps(self._as_stored_in(manifest), default=str))))

    def changed_inputs(self, manifest: Manifest) -> list[str]:
        return sorted({name for name, _ in manifest.inputs.items() ^ self.input_digests.items()})

    def _as_stored_in(self, manifest: Manifest) -> dict[str, Any]:
        return _without_added(self.settings, manifest.settings, self.added)


def _without_added(params: Mapping[str, Any], stored: Mapping[str, Any], added: Sequence[str]) -> dict[str, Any]:
    kept = {name: value for name, value in params.items() if name in stored or name not in added}
    for name in kept.keys() & stored.keys():
        if nested := [each.removeprefix(f"{name}.") for each in added if each.startswith(f"{name}.")]:
            kept[name] = _without_added(kept[name], stored[name], nested)
    return kept


def _differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    for name in sorted(before.keys() | now.keys()):
        old, new = before.get(name), now.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from (f"{name}.{inner}" for inner in _differences(old, new))
        elif old != new:
            yield name
