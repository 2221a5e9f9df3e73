"""A workspace in a bucket, of which each machine keeps copies of the files and manifests that it has lately read."""

import os
import shutil
import threading
import time
from bisect import bisect_left, insort
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from installcast.lake.bucket import Bucket
from installcast.lake.checksums import add_checksum, is_whole
from installcast.lake.storage import FORGOTTEN, Storage
from installcast.schema.days import SECONDS_PER_DAY
from installcast.schema.errors import InputError
from installcast.schema.hashing import fingerprint

# A conditional write is one request, held in memory and limited to 5 GB, so larger tables go in parts.
_LARGEST_CONDITIONAL_BYTES = 32 << 20
_UNUSED_DAYS = 7
# A listing that is a little old can cost a needless build but no entry, since committing is conditional.
_LISTING_SECONDS = 10
_RELEASES = "releases"
_COPIES = ("data", "score_log", "documents")
_OWN_CACHE = "cache/digests/"  # of files on this machine's disk
_PROBE = "cache/conditional-writes"


@dataclass
class _Listing:
    expiry: float
    keys: list[str]  # sorted
    versions: dict[str, tuple[int, str]]  # each object's size and ETag, unless it was written since
    written: dict[str, bytes] = field(default_factory=dict)  # by this process, since it was listed


class BucketStorage(Storage):
    def __init__(self, bucket: Bucket, cache: Path) -> None:
        self._bucket = bucket
        self._listings: dict[str, _Listing] = {}
        self._lock = threading.RLock()
        self._require_conditional_writes()
        super().__init__(cache)
        self._drop_unused_copies()
        self.keys(FORGOTTEN)

    def address(self, key: str) -> str:
        return f"{self._bucket.url}/{key}"

    def get(self, key: str) -> bytes:
        if key.startswith(_OWN_CACHE):
            return super().get(key)
        listing = None if key.startswith("data/") else self._listings.get(_listed_together(key) or "")
        if written := listing and listing.written.get(key):
            return written
        if not (version := listing and listing.versions.get(key)):
            return self._bucket.get(key)
        copy = f"documents/{fingerprint([key, version])}"
        with suppress(FileNotFoundError):
            if len(content := super().get(copy)) == version[0]:
                os.utime(self.folder / copy)
                return content
        content = self._bucket.get(key)
        super().replace(copy, content, durable=False)
        return content

    def create(self, key: str, content: bytes) -> bool:
        if self._bucket.create(key, content):
            self._note(key, exists=True, content=content)
            return True
        self._listings.pop(_listed_together(key) or "", None)
        # Where an answer is lost, the client asks again and is refused because of its own write.
        with suppress(FileNotFoundError):
            return self.get(key) == content
        return False

    def upload(self, key: str, file: Path) -> bool:
        if key.endswith(".parquet"):
            add_checksum(file)
        if not key.endswith(".parquet") or file.stat().st_size <= _LARGEST_CONDITIONAL_BYTES:
            written = self._bucket.create(key, file)
        elif written := not self._bucket.exists(key):
            self._bucket.put(key, file)  # a twin run that races this one writes the same rows
        self._note(key, exists=True)
        return written

    def replace(self, key: str, content: bytes | Path, *, durable: bool = True) -> None:
        if key.startswith(_OWN_CACHE):
            super().replace(key, content, durable=durable)
            return
        self._bucket.put(key, content)
        self._note(key, exists=True)
        super().delete(key)

    def keys(self, prefix: str) -> list[str]:
        if prefix == _RELEASES:  # whoever sees a release must also see the manifests that came before it
            self._listings.clear()
        if together := _listed_together(prefix):
            with self._lock:
                keys = self._listing(together).keys
                return keys[bisect_left(keys, f"{prefix}/") : bisect_left(keys, f"{prefix}0")]
        keys = sorted(self.listing(prefix))
        if prefix == FORGOTTEN:
            self._drop_copies_older_than(keys)
        return keys

    def listing(self, prefix: str) -> dict[str, tuple[int, float]]:
        entries = self._bucket.objects(prefix)
        return {entry["path"]: (entry["size"], entry["last_modified"].timestamp()) for entry in entries}

    def exists(self, key: str) -> bool:
        together = _listed_together(key)
        return bool(together and key in self._listing(together).versions) or self._bucket.exists(key)

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            self._bucket.delete(key)
        self._note(key, exists=False)
        super().delete(key)

    def local(self, key: str) -> Path:
        copy = self.folder / key
        try:
            # Only the time of access, since that of writing tells whether the checksum has been verified.
            os.utime(copy, ns=(time.time_ns(), copy.stat().st_mtime_ns))
        except FileNotFoundError:
            with self.scratch() as scratch, suppress(FileExistsError):
                self._bucket.download(key, scratch / "object")
                self._link(scratch / "object", key)
        return copy

    def table(self, key: str, decode: bool = False) -> Path:
        with suppress(FileNotFoundError):
            if not is_whole(self.folder / key, decode):
                super().delete(key)  # only this machine's copy may be damaged
        return super().table(key, decode)

    def _set_aside(self, key: str, target: str) -> None:
        self._bucket.put(target, self.folder / key)
        self.delete(key)

    def _listing(self, prefix: str) -> _Listing:
        with self._lock:
            listing = self._listings.get(prefix)
            if listing is None or time.monotonic() >= listing.expiry:
                versions = {
                    entry["path"]: (entry["size"], entry["e_tag"] or str(entry["last_modified"]))
                    for entry in self._bucket.objects(prefix)
                }
                listing = _Listing(time.monotonic() + _LISTING_SECONDS, sorted(versions), versions)
                self._listings[prefix] = listing
            return listing

    def _note(self, key: str, exists: bool, content: bytes = b"") -> None:
        """Keep the listing true to this process's own writes."""
        with self._lock:
            if listing := self._listings.get(_listed_together(key) or ""):
                listing.versions.pop(key, None)
                listing.written[key] = content
                with suppress(ValueError):
                    listing.keys.remove(key)
                if exists:
                    insort(listing.keys, key)

    def _require_conditional_writes(self) -> None:
        """Some stores accept the condition and ignore it, and there one release could silently replace another."""
        with suppress(FileNotFoundError):
            self._bucket.get("workspace.json")
            return
        self._bucket.create(_PROBE, b"first")
        if self._bucket.create(_PROBE, b"second"):
            cause = f"this store ignores {self._bucket.cloud.condition}, which a workspace relies on"
            raise InputError(f"{self._bucket.url}: {cause}")

    def _drop_copies_older_than(self, erasures: list[str]) -> None:
        """Forgetting users changes stored files, which nothing else does."""
        if erasures and not super().exists(marker := f"cache/{erasures[-1]}"):
            self._listings.clear()
            for folder in _COPIES:
                shutil.rmtree(self.folder / folder, ignore_errors=True)
            super().replace(marker, b"")

    def _drop_unused_copies(self) -> None:
        oldest = time.time() - _UNUSED_DAYS * SECONDS_PER_DAY
        for folder, _, names in chain.from_iterable(os.walk(self.folder / name) for name in (*_COPIES, "scratch")):
            for copy in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    if max((status := copy.stat()).st_atime, status.st_mtime) < oldest:
                        copy.unlink()


def _listed_together(key: str) -> str | None:
    """The folder whose one listing answers for the key. Planning asks after every day's objects."""
    area, *below = key.split("/")
    if area in ("manifests", "data") and below:
        return f"{area}/{below[0]}"
    return area if area == "overrides" else None
