"""The footer of a stored table, which a file that was cut short or overwritten lacks."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from installcast.schema.errors import DamagedError


def read_footer(path: Path) -> pq.FileMetaData:
    try:
        return pq.read_metadata(path)
    except pa.ArrowInvalid as error:
        raise DamagedError(f"{path} is damaged; delete it and run again, and it will be made anew") from error
