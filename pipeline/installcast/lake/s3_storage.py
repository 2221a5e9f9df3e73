"""A workspace on S3, of which each machine keeps copies of the files that it has lately read."""

import os
import time
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path, PurePosixPath

from installcast.lake.bucket import Bucket
from installcast.lake.storage import Storage
from installcast.schema.days import SECONDS_PER_DAY
from installcast.schema.errors import DamagedError, InputError

# A conditional write is one request, held in memory and limited to 5 GB, so larger tables go in parts.
_LARGEST_CONDITIONAL_BYTES = 32 << 20
_UNUSED_DAYS = 7
# Neighbouring days' steps read the same windows of manifests. A listing that is a little old can cost a needless
# build but no entry, since committing is conditional.
_LISTING_SECONDS = 10
_MANIFESTS, _RELEASES = "manifests/", "releases"
_PROBE = "cache/conditional-writes"


class S3Storage(Storage):
    def __init__(self, bucket: Bucket, cache: Path) -> None:
        self._bucket = bucket
        self._listed: dict[str, tuple[float, list[str]]] = {}
        self._get_manifest = lru_cache(4096)(bucket.get)  # one that is written never changes
        self._require_conditional_writes()
        super().__init__(cache)
        self._drop_unused_copies()

    def address(self, key: str) -> str:
        return f"{self._bucket.url}/{key}"

    def get(self, key: str) -> bytes:
        return self._get_manifest(key) if key.startswith(_MANIFESTS) else self._bucket.get(key)

    def create(self, key: str, content: bytes) -> bool:
        created = self._bucket.create(key, content)
        for prefix in PurePosixPath(key).parents:
            self._listed.pop(str(prefix), None)
        if created:
            return True
        # Where an answer is lost, the client asks again and is refused because of its own write.
        with suppress(FileNotFoundError):
            return self.get(key) == content
        return False

    def upload(self, key: str, file: Path) -> bool:
        if file.suffix != ".parquet" or file.stat().st_size <= _LARGEST_CONDITIONAL_BYTES:
            return self._bucket.create(key, file)
        if self.exists(key):
            return False
        self._bucket.put(key, file)  # a twin run that races this one writes the same rows
        return True

    def replace(self, key: str, content: bytes) -> None:
        self._bucket.put(key, content)

    def keys(self, prefix: str) -> list[str]:
        if prefix == _RELEASES:  # whoever sees a release must also see the manifests that came before it
            self._listed.clear()
            self._get_manifest.cache_clear()
        if not prefix.startswith(_MANIFESTS):
            return sorted(self.listing(prefix))
        expiry, keys = self._listed.get(prefix, (0, []))
        if (now := time.monotonic()) >= expiry:
            keys = sorted(self.listing(prefix))
            self._listed[prefix] = now + _LISTING_SECONDS, keys
        return list(keys)

    def listing(self, prefix: str) -> dict[str, tuple[int, float]]:
        entries = self._bucket.objects(prefix)
        return {entry["path"]: (entry["size"], entry["last_modified"].timestamp()) for entry in entries}

    def exists(self, key: str) -> bool:
        return self._bucket.exists(key)

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            self._bucket.delete(key)
        super().delete(key)

    def local(self, key: str) -> Path:
        try:
            os.utime(self.folder / key)
        except FileNotFoundError:
            self._fetch(key)
        return self.folder / key

    def _fetch(self, key: str) -> None:
        with self.scratch() as scratch:
            try:
                self._bucket.download(key, scratch / "object")
            except FileNotFoundError:
                raise DamagedError(f"{self.address(key)} is missing") from None
            super().upload(key, scratch / "object")

    def _require_conditional_writes(self) -> None:
        """Some stores accept If-None-Match and ignore it, and there one release could silently replace another."""
        with suppress(FileNotFoundError):
            self.get("workspace.json")
            return
        self._bucket.create(_PROBE, b"first")
        if self._bucket.create(_PROBE, b"second"):
            raise InputError(f"{self._bucket.url}: this store ignores If-None-Match, which a workspace relies on")

    def _drop_unused_copies(self) -> None:
        oldest = time.time() - _UNUSED_DAYS * SECONDS_PER_DAY
        for folder, _, names in chain(os.walk(self.folder / "data"), os.walk(self.folder / "scratch")):
            for copy in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    if copy.stat().st_mtime < oldest:
                        copy.unlink()
