"""A folder in a bucket of S3, Google Cloud Storage or Azure. Credentials and the endpoint come from the environment."""

import logging
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import obstore
import obstore.store
from obstore.exceptions import AlreadyExistsError, BaseError, PermissionDeniedError, UnauthenticatedError

from installcast.lake.clouds import cloud_of
from installcast.schema.errors import InputError

if TYPE_CHECKING:
    from obstore import ObjectMeta

logger = logging.getLogger(__name__)

_URL = re.compile(r"\w+://([A-Za-z0-9][\w.-]+)((?:/(?!\.\.?(?:/|$))[^/\x00-\x1f]+)*)/?")
_CONFLICT_PAUSES = (0.1, 0.3, 1, 3, 10, 0)  # seconds
# Answers of 400 that trying again may mend. Any other, such as ExpiredToken, is the fault of the settings.
_PASSING_FAULTS = ("RequestTimeout", "IncompleteBody", "BadDigest", "OperationTimedOut")


class _UnreadableName(InputError):
    """The client refuses a whole page of a listing for one such name."""


class Bucket:
    """A missing object raises FileNotFoundError, a wrong setting InputError, and an outage ConnectionError."""

    def __init__(self, url: str) -> None:
        self.cloud = cloud = cloud_of(url)
        parts = _URL.fullmatch(url)
        if parts is None:
            form = f"{url.partition('://')[0]}://{cloud.bucket.upper()}/FOLDER"
            raise InputError(f"{url}: write an address on {cloud.name} as {form}")
        self.url, self._name = url.removesuffix("/"), parts[1]
        cloud.require_credentials(url)
        try:
            self._store = getattr(obstore.store, cloud.client)(
                self._name,
                prefix=parts[2] or None,
                client_options={"allow_http": cloud.uses_plain_http(), "timeout": "10 min"},
                retry_config={"backoff": {"init_backoff": timedelta(seconds=0.5)}},  # by default all ten take 2 s
            )
        except BaseError as error:
            cause = f"the {cloud.variables} variables are incomplete or wrong: {_cause(error)}"
            raise InputError(f"{url}: {cause}") from None

    def get(self, key: str) -> bytes:
        with self._explained():
            return bytes(obstore.get(self._store, key).bytes())

    def download(self, key: str, target: Path) -> None:
        with self._explained(), target.open("wb") as file:
            file.writelines(obstore.get(self._store, key).stream())

    def put(self, key: str, content: bytes | Path) -> None:
        """Write or overwrite an object. A large one goes in parts, and appears when the last is in."""
        with self._explained():
            obstore.put(self._store, key, content, chunk_size=32 << 20, max_concurrency=4)

    def create(self, key: str, content: bytes | Path) -> bool:
        """Write an object in one request unless it exists, and say whether it was written."""
        for pause in _CONFLICT_PAUSES:
            with self._explained(), suppress(AlreadyExistsError):
                obstore.put(self._store, key, content, mode="create")
                return True
            # The client says the same of S3's 409, which means only that another write was under way, and may fail.
            if self.exists(key):
                return False
            time.sleep(pause)
        raise ConnectionError(f"{self.url}/{key}: the store keeps reporting a conflict with another write")

    def objects(self, prefix: str | None = None) -> Sequence["ObjectMeta"]:
        """All under the folder, except those with `//` in their names, which the client can neither list nor read."""
        with suppress(_UnreadableName), self._explained():
            return obstore.list(self._store, prefix).collect()
        try:
            with self._explained():
                level = obstore.list_with_delimiter(self._store, prefix)
        except _UnreadableName as error:
            # A second slash sorts just before `0`, and only punctuation sorts before that.
            first = f"{prefix}/0" if prefix else "0"
            with self._explained():
                rest = list(obstore.list(self._store, prefix, offset=first).collect())
                with suppress(FileNotFoundError):
                    rest.append(obstore.head(self._store, first))
            _warn_once(f"{error}. It is passed over, with any name beside it that begins with punctuation")
            return rest
        return [*level["objects"], *(found for folder in level["common_prefixes"] for found in self.objects(folder))]

    def exists(self, key: str) -> bool:
        try:
            with self._explained():
                obstore.head(self._store, key)
        except FileNotFoundError:
            return False
        return True

    def delete(self, key: str) -> None:
        with self._explained():
            obstore.delete(self._store, key)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, FileNotFoundError, ValueError) as error:
            text, cause = str(error), _cause(error)
            if name := re.search(r'Path "(.*?)" contained empty path segment|Error parsing Path "(.*?)"', text):
                cause = "has two slashes in a row, `..` or a control character, and cannot be read; rename it"
                raise _UnreadableName(f"{self.url}: the name {name[1] or name[2]!r} {cause}") from None
            if "NoSuchBucket" in text or "ContainerNotFound" in text:
                raise InputError(
                    f"{self.url}: there is no {self.cloud.bucket} {self._name!r}; create it first"
                ) from None
            if not isinstance(error, BaseError):
                raise
            if "redirect without LOCATION" in text or "AuthorizationHeaderMalformed" in text:
                raise InputError(f"{self.url}: the bucket is in another region; set AWS_REGION") from None
            refused = re.search("400 Bad Request|401 Unauthorized|403 Forbidden", text) and cause not in _PASSING_FAULTS
            if refused or isinstance(error, PermissionDeniedError | UnauthenticatedError):
                advice = f"check the {self.cloud.variables} credentials, which may have expired, and their rights"
                raise InputError(f"{self.url}: access was refused ({cause}); {advice}") from None
            raise ConnectionError(f"{self.url}: {cause}") from None


@cache
def _warn_once(message: str) -> None:
    logger.warning("%s", message)


def _cause(error: Exception) -> str:
    """The store's own code for the error, or else the first line of the client's message."""
    code = re.search(r"<Code>(\w+)</Code>", str(error))
    return code[1] if code else re.sub(r"^Generic \w+ error: ", "", str(error).partition("\n")[0])
