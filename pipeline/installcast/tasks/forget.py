"""Erasing users from the whole workspace, and keeping them out of it.

They are recorded first and erased by that record, so any later `forget` finishes one that was killed.
"""

import logging
import shutil
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from installcast.erasure.documents import DocumentEraser
from installcast.erasure.models import erase_from_bundle
from installcast.erasure.tables import StoredTable, TableEraser
from installcast.erasure.users_file import read_users
from installcast.ingest import FILES
from installcast.ingest.forgotten import Erasure, Forgotten, erasure_journal, masked, user_columns
from installcast.lake import Lake, Project
from installcast.lake.storage import DAMAGED, EXECUTORS_FILE, SCRATCH_FOLDERS, SHARDS, TABLE_PARTS
from installcast.planner.kinds import KINDS
from installcast.schema.errors import DamagedError, InputError
from installcast.schema.hashing import stable_hash
from installcast.schema.score_log import SCORE_LOG

logger = logging.getLogger(__name__)

NOT_REACHED = (
    "your own logs and tables, and the file of users",
    "exports, saved reports, scored files and backups, a bucket's old versions among them",
    "Airflow's logs and database, and MLflow's copies of releases' reasons",
)
_RECORDS = ("manifests", "releases", "overrides", "cache/failures")
_VALUES = ".values.json"


def forget(project: Project, users_file: Path, *, actor: str, reason: str) -> dict[str, Any]:
    settings, lake = project.settings, project.lake
    if not user_columns(settings):
        raise settings.error(f"logs.{settings.main_name}.columns.user", "missing, so no row can be told to be a user's")
    if not (actor.strip() and reason.strip()):
        raise InputError("to forget users needs a reason and the name of who decided")
    users = read_users(users_file, settings)
    record = partial(_record, lake, actor.strip(), reason.strip())
    forgotten = record(lambda known: known.plus(users))
    # A task that is building fails for this, and is tried again on what is left.
    for folder in project.folder.glob(SCRATCH_FOLDERS):
        shutil.rmtree(folder, ignore_errors=True)
    parts = _parts_of_tables(lake)

    stored = [key for kind in KINDS for key in lake.storage.keys(f"data/{kind}")]
    tables = [key for key in (*lake.storage.keys(SCORE_LOG), *stored, *parts) if key.endswith(".parquet")]
    with project.duckdb() as engine:
        logger.info("searching %s tables", f"{len(tables):,}")
        eraser = TableEraser(project, engine, forgotten, parts)
        linked = eraser.follow_links(tables)
        forgotten = record(lambda _: linked) if linked != forgotten else forgotten
        rows = list(map(eraser.erase, tables))  # the score log first, while the logs still lead to its rows
        for kind, key in lake.names(FILES.name):
            lake.amend(kind, key, eraser.recount)
        logger.info("searching models and reports")
        columns = {"user_id", *user_columns(settings)}
        models = _erase_from_models(lake, stored, forgotten, columns, eraser.users_among)
    documents = [key for key in stored if key.endswith(".json") and not key.endswith((_VALUES, "/bundle.json"))]
    documents += [key for name in _RECORDS for key in lake.storage.keys(name) if key.endswith(".json")]
    changed = sum(
        map(DocumentEraser(lake.storage, forgotten, columns | user_columns(settings, "users")).erase, documents)
    )
    for key in lake.storage.keys(f"{DAMAGED}/data") + lake.storage.keys(f"{DAMAGED}/{SCORE_LOG}"):
        lake.storage.delete(key)
    record(lambda known: known, finished=True)
    return {
        "users": len(users),
        "found": sum(forgotten.hash_of(stable_hash(user)) in eraser.seen for user in users),
        "rows": sum(rows),
        "tables": sum(map(bool, rows)),
        "models": models,
        "documents": changed,
        "not_reached": list(NOT_REACHED),
    }


def _parts_of_tables(lake: Lake) -> dict[str, StoredTable]:
    """The table of each part that executors wrote. What no manifest lists is a killed run's, and is deleted."""
    written = set(filter(EXECUTORS_FILE.fullmatch, lake.storage.keys(TABLE_PARTS) + lake.storage.keys(SHARDS)))
    manifests = (manifest for name in (lake.names() if written else ()) for manifest in lake.versions(*name))
    parts = {
        key: StoredTable(manifest.kind, manifest.key, table)
        for manifest in manifests
        for table, keys in manifest.files.items()
        for key in written.intersection(keys)
    }
    for key in written - parts.keys():
        lake.storage.delete(key)
    return parts


def _record(
    lake: Lake, actor: str, reason: str, extend: Callable[[Forgotten], Forgotten], finished: bool = False
) -> Forgotten:
    def entry(_latest: Erasure | None) -> Erasure:
        before = Forgotten.read(lake)
        after = extend(before)
        return Erasure(
            recorded_at=datetime.now(UTC).replace(microsecond=0),
            actor=actor,
            reason=masked(reason, after.mentions(reason)),
            salt=after.salt,
            hashes=sorted(after.hashes - before.hashes),
            lengths=sorted(after.lengths - before.lengths),
            finished=finished,
        )

    erasure_journal(lake).append(entry)
    return Forgotten.read(lake)


def _erase_from_models(
    lake: Lake,
    keys: Sequence[str],
    forgotten: Forgotten,
    columns: Collection[str],
    find: Callable[[Sequence[str]], list[int]],
) -> int:
    changed, vocabularies = 0, [key for key in keys if key.endswith(_VALUES)]
    for folder, own in groupby(vocabularies, lambda key: key.rpartition("/")[0]):
        try:
            changed += erase_from_bundle(lake, folder, columns, find)
        except DamagedError:  # it is half written or damaged, so nothing scores with it
            for key in own:
                with suppress(FileNotFoundError):
                    if any(forgotten.mentions(lake.storage.get(key).decode(errors="replace"))):
                        lake.storage.delete(key)
    return changed
