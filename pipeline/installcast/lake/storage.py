"""Immutable objects in a folder or an S3 bucket. Each appears whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import obstore
from obstore.exceptions import AlreadyExistsError
from obstore.store import LocalStore, S3Store


class Storage:
    def __init__(self, folder: Path, url: str | None = None) -> None:
        """Keep objects in `folder`, or at the S3 `url` with `folder` as a cache of the files that were read."""
        self.folder = folder
        self._remote = url is not None
        folder.mkdir(parents=True, exist_ok=True)
        self._store = S3Store.from_url(url) if url else LocalStore(folder, automatic_cleanup=False)

    def get(self, key: str) -> bytes:
        """Raises FileNotFoundError where there is no such object."""
        return bytes(obstore.get(self._store, key).bytes())

    def create(self, key: str, content: bytes) -> bool:
        """Write an object unless it exists, and say whether it was written. Of racing writers, one wins."""
        with self.scratch() as scratch:
            (scratch / "object").write_bytes(content)
            return self.upload(key, scratch / "object")

    def upload(self, key: str, file: Path) -> bool:
        """As `create`, for a file in a scratch folder."""
        try:
            if self._remote:
                obstore.put(self._store, key, file, mode="create")
            else:
                self._link(file, key)
        except (AlreadyExistsError, FileExistsError):
            return False
        return True

    def replace(self, key: str, content: bytes) -> None:
        """Overwrite an object. Only for caches, where the last writer may win."""
        obstore.put(self._store, key, content)

    def keys(self, prefix: str) -> list[str]:
        return sorted(entry["path"] for entry in obstore.list(self._store, prefix).collect())

    def exists(self, key: str) -> bool:
        try:
            obstore.head(self._store, key)
        except FileNotFoundError:
            return False
        return True

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            obstore.delete(self._store, key)
        (self.folder / key).unlink(missing_ok=True)

    def local(self, key: str) -> Path:
        """A path on this machine from which the object can be read."""
        if self._remote and not (self.folder / key).exists():
            with self.scratch() as scratch, suppress(FileExistsError):
                with (scratch / "object").open("wb") as file:
                    file.writelines(obstore.get(self._store, key).stream())
                self._link(scratch / "object", key)
        return self.folder / key

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder on the workspace's disk, from which files are published without being copied."""
        (self.folder / "scratch").mkdir(exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=self.folder / "scratch"))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _link(self, file: Path, key: str) -> None:
        target = self.folder / key
        target.parent.mkdir(parents=True, exist_ok=True)
        os.link(file, target)
