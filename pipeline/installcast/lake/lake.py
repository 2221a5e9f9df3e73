"""The workspace's tables: immutable files that manifests make visible."""

import json
import logging
from collections.abc import Iterable
from datetime import date
from pathlib import Path

from pydantic import BaseModel

from installcast.lake.journal import Journal, read_document
from installcast.lake.manifest import FORMAT_VERSION, Manifest, Output, Step
from installcast.lake.storage import Storage
from installcast.schema.days import day_key, days_between, parse_day

logger = logging.getLogger(__name__)


class _Marker(BaseModel):
    format: int = FORMAT_VERSION


class Lake:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        if not storage.exists("workspace.json"):
            storage.create("workspace.json", _Marker().model_dump_json().encode())
        read_document(storage, "workspace.json", _Marker)

    def manifest(self, kind: str, key: str | date) -> Manifest | None:
        return self._journal(kind, day_key(key) if isinstance(key, date) else key).latest()

    def keys(self, kind: str) -> list[str]:
        folders = (key.rpartition("/")[0].rpartition("/") for key in self.storage.keys(f"manifests/{kind}"))
        return sorted({key for parent, _, key in folders if parent == f"manifests/{kind}"})

    def days(self, kind: str) -> list[date]:
        return sorted(map(parse_day, self.keys(kind)))

    def between(self, kind: str, first: date, last: date) -> list[Manifest]:
        """The manifests of those days from `first` to `last` that have one."""
        return [manifest for day in days_between(first, last) if (manifest := self.manifest(kind, day))]

    def as_of(self, kind: str, day: date = date.max) -> Manifest | None:
        """The manifest of `day` or else of the nearest day before it."""
        if manifest := self.manifest(kind, day):
            return manifest
        earlier = [stored for stored in self.days(kind) if stored <= day]
        return self.manifest(kind, earlier[-1]) if earlier else None

    def newest_holding(self, kind: str, table: str, day: date = date.max) -> Manifest | None:
        """As `as_of`, passing over manifests with no file of `table`, such as those of blocked days."""
        if (exact := self.manifest(kind, day)) and exact.files.get(table):
            return exact
        earlier = (self.manifest(kind, stored) for stored in reversed(self.days(kind)) if stored < day)
        return next((manifest for manifest in earlier if manifest and manifest.files.get(table)), None)

    def paths(self, manifests: Iterable[Manifest], table: str) -> list[Path]:
        return [self.storage.local(key) for manifest in manifests for key in manifest.files.get(table, ())]

    def fresh(self, step: Step) -> Manifest | None:
        """The step's manifest, unless it is missing, stale or has lost a file."""
        manifest = self.manifest(step.kind, step.key)
        if manifest is None or manifest.fingerprint != step.fingerprint:
            return None
        return manifest if all(self.storage.exists(key) for keys in manifest.files.values() for key in keys) else None

    def ensure(self, step: Step) -> Manifest:
        """Return the step's manifest, building and committing it first unless it is fresh."""
        if manifest := self.fresh(step):
            return manifest
        logger.debug("building %s/%s", step.kind, step.key)
        with self.storage.scratch() as scratch:
            output = Output(scratch, f"data/{step.kind}/{step.key}/{step.fingerprint}")
            step.build(output)
            for key, file in output.written.items():
                self.storage.upload(key, file)  # a twin run that got there first wrote the same rows
        built = _describe(step, output)
        self._journal(step.kind, step.key).append(lambda latest: None if latest == built else built)
        return built

    def _journal(self, kind: str, key: str) -> Journal[Manifest]:
        return Journal(self.storage, f"manifests/{kind}/{key}", Manifest)


def _describe(step: Step, output: Output) -> Manifest:
    # Through JSON, so that a manifest just built equals the same one read back.
    settings, facts = json.loads(json.dumps([dict(step.settings), output.facts], default=str), parse_constant=_absent)
    return Manifest(
        kind=step.kind,
        key=step.key,
        version=step.version,
        settings=settings,
        inputs=step.input_digests,
        fingerprint=step.fingerprint,
        digest=output.digest or step.fingerprint,
        files=output.files,
        facts=facts,
    )


def _absent(_not_a_number: str) -> None:
    return None
