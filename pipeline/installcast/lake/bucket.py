"""A folder in an S3 bucket. Credentials, the region and the endpoint come from the usual AWS_* variables."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from installcast.schema.errors import InputError

if TYPE_CHECKING:
    from obstore import ObjectMeta

SCHEME = "s3://"
_CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_SKIP_SIGNATURE",
)
_URL = re.compile(r"s3://([A-Za-z0-9][\w.-]+)((?:/(?!\.\.?(?:/|$))[^/\x00-\x1f]+)*)/?")


class Bucket:
    """A missing object raises FileNotFoundError, a wrong setting InputError, and an outage ConnectionError."""

    def __init__(self, url: str) -> None:
        parts = _URL.fullmatch(url)
        if parts is None:
            raise InputError(f"{url}: write an address on S3 as s3://BUCKET/FOLDER")
        self.url, self._name = url.removesuffix("/"), parts[1]
        # Left alone, the client would wait long for a metadata service that only EC2 has.
        if not any(map(os.getenv, _CREDENTIALS)) and os.getenv("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
            raise InputError(
                f"{url}: no credentials for S3; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY,"
                " or AWS_EC2_METADATA_DISABLED=false to use an EC2 instance's role"
            )
        endpoint = os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL") or os.getenv("AWS_ENDPOINT")
        if endpoint is not None and not re.fullmatch(r"https?://[^\s/]+\S*", endpoint):
            raise InputError(f"AWS_ENDPOINT_URL is {endpoint!r}; write it as https://HOST:PORT")
        try:
            self._store = S3Store(
                self._name,
                prefix=parts[2] or None,
                client_options={"allow_http": (endpoint or "").startswith("http://"), "timeout": "10 min"},
                retry_config={"backoff": {"init_backoff": timedelta(seconds=0.5)}},  # by default all ten take 2 s
            )
        except BaseError as error:
            raise InputError(f"{url}: the AWS_* variables are incomplete or wrong: {_cause(error)}") from None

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
        with self._explained():
            try:
                obstore.put(self._store, key, content, mode="create")
            except AlreadyExistsError:
                return False
        return True

    def objects(self, prefix: str | None = None) -> Sequence["ObjectMeta"]:
        with self._explained():
            return obstore.list(self._store, prefix).collect()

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
        except (BaseError, FileNotFoundError) as error:
            text = str(error)
            if "NoSuchBucket" in text:
                raise InputError(f"{self.url}: there is no bucket {self._name!r}; create it first") from None
            if isinstance(error, FileNotFoundError):
                raise
            if isinstance(error, PermissionDeniedError | UnauthenticatedError) or "403 Forbidden" in text:
                advice = "check the AWS_* credentials and the bucket's policy"
                raise InputError(f"{self.url}: access was refused ({_cause(error)}); {advice}") from None
            if "redirect without LOCATION" in text or "AuthorizationHeaderMalformed" in text:
                raise InputError(f"{self.url}: the bucket is in another region; set AWS_REGION") from None
            raise ConnectionError(f"{self.url}: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    """The store's own code for the error, or else the first line of the client's message."""
    code = re.search(r"<Code>(\w+)</Code>", str(error))
    return code[1] if code else str(error).splitlines()[0].removeprefix("Generic S3 error: ")
