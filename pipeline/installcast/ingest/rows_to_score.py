"""Reading a file to score: every row, in order, with or without its outcomes."""

import logging
from collections.abc import Collection, Mapping
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from installcast.config import Settings
from installcast.ingest import quarantine
from installcast.ingest.column_checks import missing_column, refuse_lists
from installcast.ingest.formats import open_file
from installcast.ingest.layout import Layout, Need, feature_needs, join_needs
from installcast.ingest.locations import day_in
from installcast.ingest.staging import Staging, roles_in, select_list
from installcast.ingest.stored_parts import stored_columns
from installcast.ingest.wide_files import WantedColumns
from installcast.lake import EVENTS, Project
from installcast.lake.engine import DuckDB
from installcast.schema.columns import EVENT_COLUMNS, stored_name
from installcast.schema.days import shift
from installcast.schema.errors import InputError
from installcast.schema.roles import OUTCOME_ROLES

if TYPE_CHECKING:  # the models' package loads numba
    from installcast.model import Field

logger = logging.getLogger(__name__)

_ROLES_TO_SCORE = ("time", "user", "vertical")


def read_rows(
    project: Project,
    engine: DuckDB,
    file: Path,
    view: str,
    fields: Collection["Field"] = (),
    labels: Mapping[str, str] | None = None,
    also: Collection[str] = (),
) -> list[str]:
    """Define `view`: the file's rows as canonical events of the main log, with `row_number` counting them from 1.

    `fields` are the models'. Of a wide file their columns are kept, with those that the settings or `also` name.

    Outcomes are read only given `labels`, which are columns by role beside those of the settings. Returns the outcomes
    that were, such as `clicked`. The view then has `has_clicked` and `clicked_at`, and `wanted` for the rows that the
    log's `where` asks for.
    """
    if not file.is_file():
        raise InputError(f"{file}: no such file")
    layout = Layout(_with_roles(project.settings, labels or {}), project.settings.main_name)
    source = layout.source
    outcomes = source.stored_columns(*OUTCOME_ROLES)
    with (
        project.lake.storage.scratch() as scratch,
        open_file(engine, file, source, scratch, shown=str(file), optional=outcomes, suffix_wins=True) as text,
    ):
        named = [Need(f"--{role}", column) for role, column in (labels or {}).items()]
        for need in (*_needs(project, layout), *named):
            if need.stored not in text.cells:
                if not text.columns.may_omit(need.column):
                    raise InputError(f"{file}: {missing_column(need, text.columns)}")
                logger.warning("%s: no row has %r, so it is taken to be empty", file, need.column)
                text.add_column(need.column)
        single_valued = {field.column for field in fields} - {field.column for field in fields if field.is_list}
        plain = [Need("the champion", name) for name in text.columns.lists if stored_name(name) in single_valued]
        refuse_lists(text, [*layout.single_valued, *join_needs(project.settings), *plain])
        unread = OUTCOME_ROLES if labels is None else ()
        roles = {role: column for role, column in roles_in(layout, text).items() if role not in unread}
        filtered = labels is not None and all(stored_name(name) in text.cells for name in source.where)
        kept = {*(field.column for field in fields), *map(stored_name, also)}
        left_out = frozenset(WantedColumns(project.lake, layout).left_out(text.headers, kept))
        staging = Staging(layout, text, roles, _day_of(project, layout, file), filtered, left_out)
        staging.load(engine)
        if bad := quarantine.bad_rows(engine, text, limit=1):
            raise InputError(f"{file}: {bad[0]}")
    columns = {name: f"CAST(NULL AS {kind})" for name, kind in EVENT_COLUMNS.items()} | staging.events()
    for label, (happened, time) in staging.outcomes().items():
        columns |= {f"has_{label}": happened, f"{label}_at": time, "wanted": "wanted"}
    engine.connection.execute(f"DROP TABLE IF EXISTS {view}_staged; ALTER TABLE staged RENAME TO {view}_staged")
    engine.define(view, f"SELECT {select_list(columns)}, rowid + 1 AS row_number FROM {view}_staged")
    return list(staging.outcomes())


def _with_roles(settings: Settings, roles: Mapping[str, str]) -> Settings:
    """Not validated, and so without recipes, since another log may be the source of the same outcomes."""
    log = settings.main_log.model_copy(update={"columns": {**settings.main_log.columns, **roles}})
    logs = settings.logs.model_copy(update={settings.main_name: log})
    return settings.model_copy(update={"logs": logs, "recipes": {}}) if roles else settings


def _needs(project: Project, layout: Layout) -> list[Need]:
    settings = project.settings
    in_log = stored_columns(project, layout.name)
    in_tables = {column for table in settings.tables.named for column in stored_columns(project, table)}
    served = (need for need in feature_needs(settings) if not need.key.endswith("features.training_only"))
    fields = (*join_needs(settings), *served)
    return [
        *(need for role, need in layout.needs.items() if role in _ROLES_TO_SCORE),
        *(need for need in fields if need.stored in in_log or need.stored not in in_tables),
    ]


def _day_of(project: Project, layout: Layout, file: Path) -> date | None:
    """Where a log is dated by its path alone: the day in the file's name, or else the one after the newest."""
    if not layout.source.by_day:
        return None
    stored = project.lake.days(EVENTS.path(layout.name))
    return day_in(str(file)) or (shift(stored[-1], 1) if stored else None)
