"""Immutable objects in a folder. Each appears whole or not at all."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import obstore
from obstore.store import LocalStore


class Storage:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self._store = LocalStore(folder, automatic_cleanup=False)

    def address(self, key: str) -> str:
        """Where a user would look for the object."""
        return str(self.folder / key)

    def get(self, key: str) -> bytes:
        """Raises FileNotFoundError where there is no such object."""
        with open(self._path(key), "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()

    def create(self, key: str, content: bytes) -> bool:
        """Write an object unless it exists, and say whether it was written. Of racing writers, one wins."""
        with self.scratch() as scratch:
            (scratch / "object").write_bytes(content)
            return self.upload(key, scratch / "object")

    def upload(self, key: str, file: Path) -> bool:
        """As `create`, for a file in a scratch folder."""
        try:
            self._link(file, key)
        except FileExistsError:
            return False
        return True

    def replace(self, key: str, content: bytes) -> None:
        """Overwrite an object. Only for caches, where the last writer may win."""
        obstore.put(self._store, key, content)

    def keys(self, prefix: str) -> list[str]:
        # The planner lists thousands of journals, which through obstore takes several times as long.
        try:
            entries = list(os.scandir(self._path(prefix)))
        except (FileNotFoundError, NotADirectoryError):
            return []
        found = []
        for entry in entries:
            found += self.keys(f"{prefix}/{entry.name}") if entry.is_dir() else [f"{prefix}/{entry.name}"]
        return sorted(found)

    def listing(self, prefix: str) -> dict[str, tuple[int, float]]:
        """Each object's size in bytes, and when it was written in seconds since the epoch."""
        entries = obstore.list(self._store, prefix).collect()
        return {entry["path"]: (entry["size"], entry["last_modified"].timestamp()) for entry in entries}

    def exists(self, key: str) -> bool:
        # Not os.path.isfile, which takes a disk's error or a refusal for absence.
        try:
            return stat.S_ISREG(os.stat(self._path(key)).st_mode)  # noqa: PTH116
        except (FileNotFoundError, NotADirectoryError):
            return False

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            obstore.delete(self._store, key)
        (self.folder / key).unlink(missing_ok=True)

    def local(self, key: str) -> Path:
        """A path on this machine from which the object can be read."""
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

    def _path(self, key: str) -> str:
        """As text, since making a Path takes longer than reading a manifest's file."""
        if key.startswith("/") or ".." in key.split("/"):
            raise ValueError(f"{key!r} is not a key within the workspace")
        return f"{self.folder}/{key}"

    def _link(self, file: Path, key: str) -> None:
        target = self.folder / key
        target.parent.mkdir(parents=True, exist_ok=True)
        # The content and then the name reach the disk first, so a power cut leaves no manifest without its files.
        _flush(file)
        os.link(file, target)
        _flush(target.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
