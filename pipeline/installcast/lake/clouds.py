"""The object stores that an address can name, and the variables from which each client takes its credentials.

Given none, a client would wait long for a metadata service that only its own cloud has, so that must be asked for.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from installcast.schema.errors import InputError


@dataclass(frozen=True)
class Cloud:
    name: str
    client: str  # its class in `obstore.store`
    variables: str  # how their names begin
    credentials: tuple[str, ...]  # any one of these variables will do
    advice: str
    endpoints: tuple[str, ...]  # the first of these variables that is set counts
    condition: str = "If-None-Match"  # the header by which an object is written only if it is new
    bucket: str = "bucket"
    switches: Mapping[str, str] = field(default_factory=dict)  # variables that stand for credentials at this value
    credentials_file: str | None = None

    def require_credentials(self, url: str) -> None:
        if not (
            any(map(os.getenv, self.credentials))
            or any(os.getenv(name, "").lower() == value for name, value in self.switches.items())
            or (self.credentials_file and Path(self.credentials_file).expanduser().is_file())
        ):
            raise InputError(f"{url}: no credentials for {self.name}; {self.advice}")

    def uses_plain_http(self) -> bool:
        for name in filter(os.getenv, self.endpoints):
            if not re.fullmatch(r"https?://[^\s/]+\S*", endpoint := os.environ[name]):
                raise InputError(f"{name} is {endpoint!r}; write it as https://HOST:PORT")
            return endpoint.startswith("http://")
        return False


CLOUDS = {
    "s3": Cloud(
        name="S3",
        client="S3Store",
        variables="AWS_*",
        credentials=(
            *("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_SKIP_SIGNATURE"),
            *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
        ),
        switches={"AWS_EC2_METADATA_DISABLED": "false"},
        advice="set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY,"
        " or AWS_EC2_METADATA_DISABLED=false to use an EC2 instance's role",
        endpoints=("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
    ),
    "gs": Cloud(
        name="Google Cloud Storage",
        client="GCSStore",
        variables="GOOGLE_*",
        credentials=(
            *("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH"),
            *("GOOGLE_SERVICE_ACCOUNT_KEY", "GOOGLE_BEARER_TOKEN", "GCE_METADATA_HOST"),
        ),
        switches={"GOOGLE_SKIP_SIGNATURE": "true"},
        credentials_file="~/.config/gcloud/application_default_credentials.json",
        advice="set GOOGLE_APPLICATION_CREDENTIALS, run `gcloud auth application-default login`,"
        " or set GCE_METADATA_HOST=metadata.google.internal to use the machine's service account",
        endpoints=("GOOGLE_BASE_URL",),
        condition="x-goog-if-generation-match",
    ),
    "az": Cloud(
        name="Azure Blob Storage",
        client="AzureStore",
        variables="AZURE_*",
        credentials=(
            *("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_ACCESS_KEY", "AZURE_STORAGE_TOKEN"),
            *("AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_SAS_KEY", "AZURE_CREDENTIAL_TYPE"),
            *("AZURE_CLIENT_SECRET", "AZURE_STORAGE_CLIENT_SECRET", "AZURE_FEDERATED_TOKEN_FILE"),
        ),
        switches={"AZURE_SKIP_SIGNATURE": "true", "AZURE_USE_AZURE_CLI": "true"},
        advice="set AZURE_STORAGE_ACCOUNT_NAME, with AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN,"
        " or with AZURE_CREDENTIAL_TYPE=managed_identity to use the machine's identity",
        endpoints=("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"),
        bucket="container",
    ),
}


def is_address(path: str) -> bool:
    """Whether the path has a scheme, be it a known one or not."""
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+]*://", path))


def cloud_of(url: str) -> Cloud:
    scheme = url.partition("://")[0]
    if scheme not in CLOUDS:
        raise InputError(f"{url}: {scheme}:// cannot be read; give a folder, or an s3://, gs:// or az:// address")
    return CLOUDS[scheme]
