"""Looking for users in every byte and every decoded table under a folder."""

import re

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from installcast.schema.hashing import stable_hash
from installcast.tasks import forget as task


def traces(folder, users):
    """The files that hold one of the ids, in either case, or its `user_key`."""
    keys = [stable_hash(user) for user in users]
    pattern = "|".join(re.escape(str(each)) for each in (*users, *keys))
    found = []
    for file in (file for file in sorted(folder.rglob("*")) if file.is_file()):
        content = file.read_bytes()
        held = re.search(pattern.encode(), content, re.IGNORECASE)
        if not held and content.endswith(b"PAR1"):
            columns = (column.cast(pa.string()) for column in pq.ParquetFile(file).read().columns)
            held = any(pc.any(pc.match_substring_regex(each, pattern, ignore_case=True)).as_py() for each in columns)
        if held:
            found.append(str(file.relative_to(folder)))
    return found


def forget(project, *users, reason="asked for"):
    (file := project.settings.file.parent / "forget.txt").write_text("\n".join(users))
    return task.forget(project, file, actor="a test", reason=reason)
