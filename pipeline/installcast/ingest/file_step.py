"""The step that reads one file. Its manifest lists the parts that the file adds to each stream and day."""

import logging
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import date
from functools import cache, partial

from installcast.ingest import quarantine
from installcast.ingest.artifact import FILES, FileParams, PartSummary, ReadFile
from installcast.ingest.column_checks import check_source, missing_column, no_files, refuse_lists
from installcast.ingest.forgotten import Forgotten
from installcast.ingest.formats import EmptyFile, FileFault, Reader
from installcast.ingest.layout import Layout
from installcast.ingest.locations import SourceFile, day_in, find_files, whole_files
from installcast.ingest.part_writer import PartWriter, set_stray_days_aside
from installcast.ingest.staging import USABLE, Staging, roles_in
from installcast.ingest.stored_parts import (
    StoredFile,
    is_job_part,
    main_days,
    replaced_by,
    stored_files,
    vanished_files,
)
from installcast.ingest.wide_files import WantedColumns
from installcast.lake import Output, Project, Runtime, Step
from installcast.schema.days import UNDATED, day_key
from installcast.schema.errors import InputError
from installcast.schema.hashing import fingerprint

logger = logging.getLogger(__name__)


def file_steps(
    project: Project, source: str, days: Container[date] | None = None, unmarked: bool = False
) -> list[Step]:
    """One step a file. With {day} in the path and days given, only their files. `unmarked` waits for no marker."""
    layout = Layout(project.settings, source)
    files = (find_files if unmarked else whole_files)(project.settings, source)
    if not files and days is None and not find_files(project.settings, source) and not stored_files(project, source):
        raise no_files(layout)
    vanished = cache(partial(vanished_files, project, source))
    wanted, stored = WantedColumns(project.lake, layout), partial(project.lake.manifest, FILES.path(source))
    return [
        FILES.step(
            project,
            [source],
            file.key,
            layout.params(file, file.digest(project, source), wanted.restored(stored(file.key))),
            [],
            partial(_build, project, layout, file, vanished),
        )
        for file in files
        if days is None or file.day is None or file.day in days
    ]


def _build(
    project: Project,
    layout: Layout,
    file: SourceFile,
    vanished: Callable[[], list[StoredFile]],
    _: Runtime,
    params: FileParams,
    output: Output,
) -> ReadFile:
    """It has the whole project, to tell a fault of this file from one of the settings by the source's other files."""
    logger.debug("reading %s", file)
    try:
        with layout.open(project, file) as reader:
            read = _split(load_file(project, layout, file, reader, restored=params.restored), file, output)
    except FileFault as fault:
        days, empty = _days_to_block(project, layout, file), isinstance(fault, EmptyFile)
        if not days and (file.alone or not empty):
            raise
        logger.log(logging.INFO if empty else logging.WARNING, "%s", fault)
        parts = {layout.name: {day_key(day): PartSummary() for day in days}}
        return ReadFile(parts=parts, fault=f"{file.name}: {fault.cause}", empty=empty)
    before, replaces = project.lake.manifest(FILES.path(layout.name), file.key), []
    if before and FILES.params(before).content == params.content:
        replaces = FILES.result(before).replaces
    elif is_job_part(file.name):
        # Only when a part is new can a job that overwrote its folder be told from one that added to it.
        replaces = replaced_by(file.name, read.parts.get(layout.name, {}), layout.name, vanished())
    return read.model_copy(update={"replaces": replaces})


def load_file(
    project: Project,
    layout: Layout,
    file: SourceFile,
    reader: Reader,
    limit: int | None = None,
    restored: Sequence[str] = (),
) -> Staging:
    """Stage a file, or its first `limit` rows. Raises a FileFault where it lacks a column or has no usable row."""
    engine = reader.engine
    for need in layout.needs.values():
        if need.stored not in reader.cells:
            if not engine.rows(reader.rows(limit=1)):
                raise EmptyFile(reader.shown, "it has a header but no rows")
            check_source(project, layout)  # where no file has the column, the settings are at fault
            if not reader.columns.may_omit(need.column):
                raise FileFault(reader.shown, missing_column(need, reader.columns))
            reader.add_column(need.column)
    refuse_lists(reader, layout.single_valued)
    forgotten = Forgotten.read(project.lake)
    left_out = frozenset(WantedColumns(project.lake, layout).left_out(reader.headers, restored))
    staging = Staging(layout, reader, roles_in(layout, reader), file.day, left_out=left_out, forgotten=forgotten)
    staging.load(engine, limit)
    reader.check_encoding()
    set_stray_days_aside(engine, reader.shown)
    if engine.rows(f"FROM staged WHERE {USABLE} LIMIT 1"):
        return staging
    if first := quarantine.bad_rows(engine, reader, limit=1):
        raise FileFault(reader.shown, f"no row can be used; {first[0]}")
    if not engine.rows("FROM staged LIMIT 1"):
        raise EmptyFile(reader.shown, "it has a header but no rows")
    if limit is None and file.alone:
        raise InputError(f"{reader.shown}: none of its rows has the values that {layout.key}.where asks for")
    return staging


def _split(staging: Staging, file: SourceFile, output: Output) -> ReadFile:
    engine = staging.file.engine
    writer = PartWriter(engine, staging, output, "" if file.alone else f"{fingerprint(file.name)[:10]}-")
    bad_rows = quarantine.with_days(engine, quarantine.bad_rows(engine, staging.file), file.day)
    bad_rows = quarantine.without_users(bad_rows, staging.forgotten)
    writer.write_events()
    writer.write_quarantine(bad_rows, file.name)
    return ReadFile(
        columns={column: staging.file.headers[column] for column in staging.user_columns},
        left_out=sorted(staging.left_out),
        **asdict(staging.file.columns),
        other_kinds=engine.rows("SELECT count(*) AS total FROM staged WHERE NOT wanted")[0]["total"],
        parts=writer.parts,
    )


def _days_to_block(project: Project, layout: Layout, file: SourceFile) -> Iterable[date]:
    """The days of a file that cannot be used: from its path, from such times as can be read, or from its name."""
    if file.day or file.alone:
        return [file.day] if file.day else []
    if not (layout.log and layout.log.dated):
        return [UNDATED]
    # A job's part may be named for the day on which the job ran.
    named = day_in(file.name.rpartition("/")[0] if is_job_part(file.name) else file.name)
    return main_days(_readable_days(project, layout, file)) or ([named] if named else [])


def _readable_days(project: Project, layout: Layout, file: SourceFile) -> Mapping[date, int]:
    with suppress(InputError), layout.open(project, file, damaged_ok=True) as reader:
        roles = {role: column for role, column in roles_in(layout, reader).items() if role in ("time", "arrival_time")}
        if "time" in roles:
            Staging(layout, reader, roles, where=False, left_out=frozenset(reader.headers)).load(reader.engine)
            set_stray_days_aside(reader.engine, reader.shown)
            query = "SELECT day, count(*) FROM staged WHERE day IS NOT NULL GROUP BY day ORDER BY day"
            return dict(reader.engine.connection.execute(query).fetchall())
    return {}
