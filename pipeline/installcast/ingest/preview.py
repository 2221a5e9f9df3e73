"""Trying the settings on the first rows of each source's newest file. Nothing is stored."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from installcast.ingest import quarantine
from installcast.ingest.column_checks import check_sources
from installcast.ingest.file_step import load_file
from installcast.ingest.formats import SAMPLE_ROWS, EmptyFile
from installcast.ingest.layout import Layout
from installcast.ingest.locations import find_files
from installcast.ingest.staging import USABLE
from installcast.lake import Project
from installcast.lake.engine import DuckDB
from installcast.schema.roles import MAX_VERTICALS


@dataclass(frozen=True)
class SourcePreview:
    source: str
    files: int
    tried: str  # the file's name
    usable: int
    bad_rows: list[str]
    first_time: datetime | None
    last_time: datetime | None
    outcomes: dict[str, int]  # rows, by label


def preview_sources(project: Project) -> list[SourcePreview]:
    """Raises an InputError where a column or a file is missing, or no row can be used."""
    check_sources(project)
    previews = (_preview(project, Layout(project.settings, name)) for name in project.settings.sources)
    return [preview for preview in previews if preview]


def _preview(project: Project, layout: Layout) -> SourcePreview | None:
    files = find_files(project.settings, layout.name)
    for file in reversed(files):
        # Empty parts are passed over, unless there is nothing else.
        with suppress(*[EmptyFile] * (file != files[0])), layout.open(project, file) as reader:
            staging, engine = load_file(project, layout, file, reader, SAMPLE_ROWS), reader.engine
            labels = "".join(f", count(*) FILTER ({sql}) AS {label}" for label, (sql, _) in staging.outcomes().items())
            query = f"SELECT count(*), min(time), max(time){labels} FROM staged WHERE {USABLE}"
            usable, first, last, *counts = engine.rows(query)[0].values()
            _limit_verticals(engine, layout)
            bad_rows = [str(row) for row in quarantine.bad_rows(engine, reader)]
            first, last = (first, last) if layout.log and layout.log.dated else (None, None)
            outcomes = dict(zip(staging.outcomes(), counts, strict=True))
            return SourcePreview(layout.name, len(files), file.name, usable, bad_rows, first, last, outcomes)
    return None


def _limit_verticals(engine: DuckDB, layout: Layout) -> None:
    column = layout.source.column("vertical")
    if column and engine.rows(f"SELECT count(DISTINCT {column}) AS total FROM staged")[0]["total"] > MAX_VERTICALS:
        cause = f"more than {MAX_VERTICALS} verticals, each to get a model; list the column as a feature instead"
        raise layout.settings.error(f"{layout.key}.columns.vertical", cause)
