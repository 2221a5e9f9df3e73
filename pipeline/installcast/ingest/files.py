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
from installcast.ingest.staging import Staging, roles_in
from installcast.ingest.stored import file_kind, main_days, stored_files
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
            settings={**layout.reading_settings, "file": file.name, "content": file.digest(project, source)},
        )
        for file in files
    ]


def _build(project: Project, layout: Layout, file: SourceFile, output: Output) -> None:
    logger.info("reading %s", file)
    with file.local(project) as path, project.lake.storage.scratch() as scratch, project.duckdb() as engine:
        try:
            with open_text(engine, path, layout.source, scratch, shown=str(file)) as text:
                _require_columns(project, layout, text)
                _split(engine, Staging(layout, text, roles_in(layout, text), file.day), file, output)
        except FileFault as fault:
            days = _days_to_block(engine, layout, file, path, scratch)
            if not days or len(find_files(project.settings, layout.name)) == 1 and file.day is None:
                raise
            logger.warning("%s", fault)
            output.files.clear()
            output.written.clear()
            parts: dict[str, object] = {day_key(day): {} for day in days}
            output.facts = {"fault": f"{file.name}: {fault.cause}", "columns": {}, "parts": {layout.name: parts}}


def _require_columns(project: Project, layout: Layout, text: TextFile) -> None:
    for role, need in layout.needs.items():
        if need.stored not in text.cells:
            check_source(project, layout)  # where no file has the column, the settings are at fault
            if not (text.format == "jsonl" and role in _SPARSE_ROLES):
                raise FileFault(text.shown, missing_column(need, text.headers.values()))


def _split(engine: DuckDB, staging: Staging, file: SourceFile, output: Output) -> None:
    layout, text = staging.layout, staging.file
    staging.load(engine)
    set_stray_days_aside(engine, text.shown)
    counts = engine.rows(
        "SELECT count(*) FILTER (wanted AND reason IS NULL) AS kept, count(*) FILTER (NOT wanted) AS other_kinds,"
        " count(day) AS dated FROM staged"
    )[0]
    if not counts["kept"]:
        _refuse_file_with_no_rows(engine, layout, text, counts["other_kinds"])
    alone = names_one_file(layout.source.path)
    writer = PartWriter(engine, staging, output, "" if alone else f"{fingerprint(file.name)[:10]}-")
    bad_rows = quarantine.with_days(engine, quarantine.bad_rows(engine, text), file.day)
    writer.write_events()
    writer.write_quarantine(bad_rows, file.name)
    output.facts = {
        "columns": {column: text.headers[column] for column in staging.user_columns},
        "headers": text.headers,
        "other_kinds": counts["other_kinds"],
        "parts": writer.parts,
    }


def _refuse_file_with_no_rows(engine: DuckDB, layout: Layout, text: TextFile, other_kinds: int) -> None:
    if first := quarantine.bad_rows(engine, text, limit=1):
        raise FileFault(text.shown, f"no row can be used; {first[0]}")
    if not other_kinds:
        raise FileFault(text.shown, "it has a header but no rows")
    if names_one_file(layout.source.path):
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
        with gzip.open(path) as packed, (scratch / "start").open("wb") as plain:
            with suppress(EOFError, gzip.BadGzipFile, zlib.error):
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
