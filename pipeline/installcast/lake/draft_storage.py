"""A draft of a workspace, in which steps can be built without the workspace seeing them."""

from pathlib import Path

from installcast.lake.storage import Storage


class DraftStorage(Storage):
    """Reads all that `workspace` holds, and keeps what is written in a temporary `folder`."""

    def __init__(self, folder: Path, workspace: Storage) -> None:
        super().__init__(folder)
        self._workspace = workspace

    def address(self, key: str) -> str:
        return super().address(key) if super().exists(key) else self._workspace.address(key)

    def get(self, key: str) -> bytes:
        return super().get(key) if super().exists(key) else self._workspace.get(key)

    def local(self, key: str) -> Path:
        return super().local(key) if super().exists(key) else self._workspace.local(key)

    def table(self, key: str, decode: bool = False) -> Path:
        return super().table(key, decode) if super().exists(key) else self._workspace.table(key, decode)

    def exists(self, key: str) -> bool:
        return super().exists(key) or self._workspace.exists(key)

    def keys(self, prefix: str) -> list[str]:
        return sorted({*super().keys(prefix), *self._workspace.keys(prefix)})
