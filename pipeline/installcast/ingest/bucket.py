"""Source files in an S3 bucket. Credentials and the endpoint come from the usual AWS_* environment variables."""

from pathlib import Path

import obstore
from obstore.store import S3Store

SCHEME = "s3://"


def list_objects(folder: str) -> dict[str, str]:
    """The objects under an s3:// folder, by relative name, each with a tag that changes when its content does."""
    entries = obstore.list(S3Store.from_url(folder)).collect()
    return {entry["path"]: f"{entry['size']}:{entry['e_tag']}" for entry in entries}


def download(folder: str, name: str, target: Path) -> None:
    with target.open("wb") as file:
        file.writelines(obstore.get(S3Store.from_url(folder), name).stream())
