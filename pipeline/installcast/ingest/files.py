"""The step that reads one file. Its manifest lists the parts that the file adds to each stream and day."""

import gzip
import logging
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date
from functools import partial
from pathlib import Path

from installcast.ingest import quarantine
from installcast.ingest.headers import check_source, missing_column, no_files
from installcast.ingest.layout import Layout
from installcast.ingest.locations import SourceFile, day_in, find_files, names_one_file
from installcast.ingest.parts import PartWriter, set_stray_days_aside
from installcast.ingest.reading import FileFault, TextFile, format_of, open_text
from installcast.ingest.staging import USABLE, Staging, roles_in
from installcast.ingest.stored import file_kind, file_settings, main_days, stored_files
from installcast.lake import Output, Project, Step
from installcast.lake.engine import DuckDB
from installcast.schema.days import UNDATED, day_key
from installcast.schema.errors import InputError
from installcast.schema.hashing import fingerprint

logger = logging.getLogger(__name__)

# JSON writers leave out empty values, so a whole file may lack these keys and still be sound.
_SPARSE_ROLES = ("click_time", "conversion_time", "touch_time", "completed")


def file_steps(project: Project, source: str, day: date | None = None) -> list[Step]:
    """One step a file. With {day} in the path and a day given, only that day's files."""
    layout = Layout(project.settings, source)
    files = find_files(project.settings, source, day)
    if not files and day is None and not stored_files(project, source):
        raise no_files(layout)
    return [
        Step(
            file_kind(source),
            file.key,
            partial(_build, project, layout, file),
            settings=file_settings(project, layout, file),
            version=2,
        )
        for file in files
    ]


def _build(project: Project, layout: Layout, file: SourceFile, output: Output) -> None:
    logger.info("reading %s", file)
    with file.local(project) as path, project.lake.storage.scratch() as scratch, project.duckdb() as engine:
        try:
            with open_text(engine, path, layout.source, scratch, shown=str(file)) as text:
                _split(engine, load_file(project, engine, layout, text, file.day), file, output)
        except FileFault as fault:
            days = _days_to_block(engine, layout, file, path, scratch)
            if not days:
                raise
            logger.warning("%s", fault)
            parts: dict[str, object] = {day_key(day): {} for day in days}
            output.facts = {"fault": f"{file.name}: {fault.cause}", "columns": {}, "parts": {layout.name: parts}}


def load_file(
    project: Project, engine: DuckDB, layout: Layout, text: TextFile, day: date | None, limit: int | None = None
) -> Staging:
    """Stage a file, or its first `limit` rows. Raises a FileFault where it lacks a column or has no usable row."""
    for role, need in layout.needs.items():
        if need.stored not in text.cells:
            check_source(project, layout)  # where no file has the column, the settings are at fault
            if not (text.format == "jsonl" and role in _SPARSE_ROLES):
                raise FileFault(text.shown, missing_column(need, text.headers.values()))
    staging = Staging(layout, text, roles_in(layout, text), day)
    staging.load(engine, limit)
    quarantine.refuse_other_encoding(engine, text)
    set_stray_days_aside(engine, text.shown)
    if not engine.rows(f"FROM staged WHERE {USABLE} LIMIT 1"):
        _refuse_file_with_no_rows(engine, layout, text, whole=limit is None)
    return staging


def _split(engine: DuckDB, staging: Staging, file: SourceFile, output: Output) -> None:
    alone = names_one_file(staging.layout.source.path)
    writer = PartWriter(engine, staging, output, "" if alone else f"{fingerprint(file.name)[:10]}-")
    bad_rows = quarantine.with_days(engine, quarantine.bad_rows(engine, staging.file), file.day)
    writer.write_events()
    writer.write_quarantine(bad_rows, file.name)
    output.facts = {
        "columns": {column: staging.file.headers[column] for column in staging.user_columns},
        "headers": staging.file.headers,
        "other_kinds": engine.rows("SELECT count(*) AS total FROM staged WHERE NOT wanted")[0]["total"],
        "parts": writer.parts,
    }


def _refuse_file_with_no_rows(engine: DuckDB, layout: Layout, text: TextFile, whole: bool) -> None:
    if first := quarantine.bad_rows(engine, text, limit=1):
        raise FileFault(text.shown, f"no row can be used; {first[0]}")
    if not engine.rows("FROM staged LIMIT 1"):
        raise FileFault(text.shown, "it has a header but no rows")
    if whole and names_one_file(layout.source.path):
        raise InputError(f"{text.shown}: none of its rows has the values that {layout.key}.where asks for")


def _days_to_block(engine: DuckDB, layout: Layout, file: SourceFile, path: Path, scratch: Path) -> Iterable[date]:
    """The days of a file that cannot be used: from its path, from such times as can be read, or from its name."""
    if file.day:
        return [file.day]
    if names_one_file(layout.source.path):
        return []
    if not (layout.log and layout.log.dated):
        return [UNDATED]
    named = day_in(file.name)
    return main_days(_readable_days(engine, layout, path, scratch)) or ([named] if named else [])


def _readable_days(engine: DuckDB, layout: Layout, path: Path, scratch: Path) -> Mapping[date, int]:
    format = layout.source.format or format_of(path.name, layout.source)
    if path.suffix.lower() == ".gz":
        damage = suppress(EOFError, gzip.BadGzipFile, zlib.error)
        with gzip.open(path) as packed, (scratch / "start").open("wb") as plain, damage:
            plain.writelines(iter(packed.read1, b""))
        path = scratch / "start"
    with suppress(InputError), open_text(engine, path, layout.source, scratch, shown="", format=format) as text:
        roles = {role: column for role, column in roles_in(layout, text).items() if role in ("time", "arrival_time")}
        if "time" in roles:
            Staging(layout, text, roles, where=False).load(engine)
            set_stray_days_aside(engine, text.shown)
            days = engine.rows(
                "SELECT day, count(*) AS total FROM staged WHERE day IS NOT NULL GROUP BY day ORDER BY day"
            )
            return {row["day"]: row["total"] for row in days}
    return {}
