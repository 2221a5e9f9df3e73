"""The workspace's tables: immutable files that manifests make visible."""

import fcntl
import filecmp
import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import date
from functools import cache
from itertools import count
from pathlib import Path

from pydantic import BaseModel

from installcast.lake.journal import Journal, journal_of, read_document
from installcast.lake.manifest import FORMAT_VERSION, PARTS, Manifest, Output, Step
from installcast.lake.storage import FORGOTTEN, Storage
from installcast.schema.days import day_key, days_between, parse_day
from installcast.schema.errors import OUT_OF_MEMORY, DamagedError, InstallcastError, disk_is_full
from installcast.schema.mapped import mapping_in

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
        return [key for found, key in self.names(kind) if found == kind]

    def names(self, under: str = "") -> list[tuple[str, str]]:
        """The kind and key of every manifest, or of those whose kind is `under` or lies below it."""
        journals = filter(None, map(journal_of, self.storage.keys(f"manifests/{under}".rstrip("/"))))
        return sorted({journal.removeprefix("manifests/").rpartition("/")[::2] for journal in journals})

    def versions(self, kind: str, key: str) -> list[Manifest]:
        """Every manifest that was committed under the key, oldest first."""
        return self._journal(kind, key).entries()

    def amend(self, kind: str, key: str, change: Callable[[Manifest], Manifest]) -> None:
        """Commit what `change` makes of the latest manifest, unless that is no change."""
        self._journal(kind, key).append(
            lambda latest: changed if latest and (changed := change(latest)) != latest else None
        )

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
        """Raises DamagedError unless each table is as it was written."""
        return [self._path(manifest, key) for manifest in manifests for key in manifest.files.get(table, ())]

    def erasures(self) -> int:
        """A number that rises when users have been forgotten. What was read before then must be read again."""
        return len(self.storage.keys(FORGOTTEN))

    def fresh(self, step: Step) -> Manifest | None:
        """The step's manifest, unless it is missing, stale or has lost a file."""
        manifest = self.manifest(step.kind, step.key)
        return manifest if self._serves(manifest, step) else None

    def ensure(self, step: Step) -> Manifest:
        """Return the step's manifest, building and committing it first unless it is fresh."""
        if manifest := self.fresh(step):
            return manifest
        with self._machine_lock() if step.shared else nullcontext():
            attempts = count()
            while not (manifest := self.fresh(step)):
                logger.debug("building %s", step.name)
                attempt = next(attempts)
                if built := self._build(step, f"{step.fingerprint}-{attempt}" if attempt else step.fingerprint):
                    return self._commit(step, built)
            return manifest

    def _path(self, manifest: Manifest, key: str) -> Path:
        try:
            return self.storage.table(key) if key.endswith(".parquet") else self.storage.local(key)
        except DamagedError as error:
            raise type(error)(f"{manifest.name} is missing or damaged: {error}") from None

    @contextmanager
    def _machine_lock(self) -> Iterator[None]:
        """Tasks on this machine wait for the first. Where the disk has no locks, the work is merely done twice."""
        folder = os.open(self.storage.folder, os.O_RDONLY)
        try:
            with suppress(OSError):
                fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)

    def _serves(self, manifest: Manifest | None, step: Step) -> bool:
        if manifest is None or manifest.cleaned:
            return manifest is not None
        files = (key for keys in manifest.files.values() for key in keys)
        return step.made(manifest) and all(map(self.storage.exists, files))

    def _build(self, step: Step, folder: str) -> Manifest | None:
        """Publish the step's files in `folder`, unless that holds part of a build that came out differently."""
        with self.storage.scratch() as scratch:
            output = Output(scratch, f"data/{step.kind}/{step.key}/{folder}")
            try:
                with mapping_in(scratch):
                    step.build(output)
            except MemoryError:
                raise InstallcastError(f"{step.name}: {OUT_OF_MEMORY}") from None
            except Exception as error:
                if not (isinstance(error, InstallcastError | ConnectionError) or disk_is_full(error)):
                    self._find_damage(step.inputs)
                raise
            self._adopt_parts(output)
            published = all(self._publish(key, file) for key, file in output.written.items())
        return _describe(step, output) if published else None

    def _adopt_parts(self, output: Output) -> None:
        """List the parts of the step's tables as its files, and remove those that it wrote only to read them back."""
        outputs = {file: key for key, file in output.written.items()}
        for listing in output.scratch.rglob(f"*{PARTS}"):
            parts = listing.read_text().split()
            if key := outputs.get(listing.with_suffix("")):
                del output.written[key]
                for keys in output.files.values():
                    keys[:] = [part for each in keys for part in (parts if each == key else [each])]
            else:
                for part in parts:
                    self.storage.delete(part)

    def _find_damage(self, inputs: Iterable[Manifest]) -> None:
        """Raise for a table that explains a build's crash. One with no checksum shows damage only if decoded."""
        for key in (key for manifest in inputs for keys in manifest.files.values() for key in keys):
            if key.endswith(".parquet") and self.storage.exists(key):
                self.storage.table(key, decode=True)

    def _publish(self, key: str, file: Path) -> bool:
        if self.storage.upload(key, file):
            return True
        # A twin or a killed run got there first. Its tables hold the same rows, perhaps in another order, but its
        # weights may differ in the last digit, and the files of two bundles must not be mixed.
        return key.endswith(".parquet") or filecmp.cmp(file, self.storage.local(key), shallow=False)

    def _commit(self, step: Step, built: Manifest) -> Manifest:
        """Of twin runs the first to commit wins, and both go on with its manifest."""
        standing = built

        def decide(latest: Manifest | None) -> Manifest | None:
            nonlocal standing
            standing = latest if latest and self._serves(latest, step) else built
            return None if standing is latest else built

        self._journal(step.kind, step.key).append(decide)
        return standing

    def _journal(self, kind: str, key: str) -> Journal[Manifest]:
        return Journal(self.storage, f"manifests/{kind}/{key}", Manifest)


class CachingLake(Lake):
    """Reads each manifest and listing once. It is for working out steps' inputs, and sees no later commit."""

    def __init__(self, lake: Lake) -> None:
        self.storage, self._manifest, self._days = lake.storage, cache(lake.manifest), cache(lake.days)

    def manifest(self, kind: str, key: str | date) -> Manifest | None:
        return self._manifest(kind, key)

    def days(self, kind: str) -> list[date]:
        return list(self._days(kind))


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
