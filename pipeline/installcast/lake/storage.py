"""Immutable objects in a folder. Each appears whole or not at all."""

import errno
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from installcast.lake.checksums import add_checksum, is_whole
from installcast.schema.errors import DamagedError, InputError, LostTableError

DAMAGED = "damaged"  # where tables that fail their checksum are moved
FORGOTTEN = "forgotten"  # the journal of erased users
# What Spark's executors write and read. A part belongs to the table whose manifest lists it; shards last for one fit.
TABLE_PARTS, SHARDS = "data/parts", "data/shards"
EXECUTORS_FILE = re.compile(rf"({TABLE_PARTS}|{SHARDS})/[0-9a-f]{{32}}/.+")
SCRATCH_FOLDERS = "scratch/tmp????????"  # a workspace may share its folder with the user's own `scratch`
READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)


class Storage:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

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
        """As `create`, for a file in a scratch folder. A table is given its checksum."""
        if key.endswith(".parquet"):
            add_checksum(file)
        try:
            self._link(file, key)
        except FileExistsError:
            return False
        return True

    def replace(self, key: str, content: bytes | Path, *, durable: bool = True) -> None:
        """Overwrite an object with bytes or a scratch file: for erasure, and for caches, which are not `durable`."""
        target = Path(self._path(key))
        target.parent.mkdir(parents=True, exist_ok=True)
        with self.scratch() as scratch:
            file = content if isinstance(content, Path) else scratch / "object"
            if isinstance(content, bytes):
                file.write_bytes(content)
            if durable:
                _flush(file)
            file.replace(target)
        if durable:
            _flush(target.parent)

    def keys(self, prefix: str) -> list[str]:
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
        found = {}
        for key in self.keys(prefix):
            with suppress(FileNotFoundError):
                status = (self.folder / key).stat()
                found[key] = status.st_size, status.st_mtime
        return found

    def exists(self, key: str) -> bool:
        # Not os.path.isfile, which takes a disk's error or a refusal for absence.
        try:
            return stat.S_ISREG(os.stat(self._path(key)).st_mode)  # noqa: PTH116
        except (FileNotFoundError, NotADirectoryError):
            return False

    def delete(self, key: str) -> None:
        Path(self._path(key)).unlink(missing_ok=True)

    def local(self, key: str) -> Path:
        """A path on this machine from which the object can be read."""
        return self.folder / key

    def table(self, key: str, decode: bool = False) -> Path:
        """As `local`, for a Parquet file. A damaged one is set aside, which makes the step that wrote it stale."""
        try:
            if is_whole(path := self.local(key), decode):
                return path
        except FileNotFoundError:
            raise LostTableError(f"{self.address(key)} is missing; the next run builds it again") from None
        cause = f"{self.address(key)} is not as it was written"
        try:
            self._set_aside(key, f"{DAMAGED}/{key}")
        except FileNotFoundError:
            pass  # another reader was quicker
        except (OSError, InputError):  # this reader may not write
            raise DamagedError(f"{cause}; delete it, and `installcast run` builds it again") from None
        raise LostTableError(f"{cause}; it was moved to {DAMAGED}/, and the next run builds it again")

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder on the workspace's disk, from which files are published without being copied."""
        try:
            (self.folder / "scratch").mkdir(exist_ok=True)
            folder = Path(tempfile.mkdtemp(dir=self.folder / "scratch"))
        except OSError as error:
            if error.errno not in READ_ONLY:
                raise
            folder = Path(tempfile.mkdtemp())  # commands that only read can still work
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _path(self, key: str) -> str:
        """As text, since making a Path takes longer than reading a manifest's file."""
        if key.startswith("/") or ".." in key.split("/"):
            raise ValueError(f"{key!r} is not a key within the workspace")
        return f"{self.folder}/{key}"

    def _set_aside(self, key: str, target: str) -> None:
        self.replace(target, self.folder / key)
        os.utime(self.folder / target)  # `clean` counts from now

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
