"""What people decided about the data, with who and why. The journal only grows: a withdrawal is one more entry."""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from typing import Any, Literal

import duckdb
from pydantic import BaseModel, Field

from installcast.attribution import join_lookups
from installcast.lake import EVENTS, Journal, Manifest, Project
from installcast.lake.manifest import FORMAT_VERSION
from installcast.model import Lookup
from installcast.quality.checked_rows import define_rows, joined_tables, table_headers
from installcast.quality.column_roles import SourceColumns
from installcast.quality.day_checks import DAY_CHECKS
from installcast.quality.history_checks import HISTORY_CHECKS
from installcast.quality.results import CheckSummary
from installcast.quality.snapshot_checks import FEATURE_CHECKS
from installcast.schema.columns import stored_name
from installcast.schema.days import day_key
from installcast.schema.errors import InputError, suggest


class Override(BaseModel, frozen=True):
    format: int = FORMAT_VERSION
    number: int
    action: Literal["accept", "exclude", "withdraw"]
    actor: str
    reason: str
    recorded_at: datetime
    first: date
    last: date
    log: str | None = None  # whose rows are excluded
    condition: str | None = None
    accepts: list[str] = []  # the failures that were accepted; any other still blocks the day
    withdraws: int | None = None
    request: str | None = Field(None, exclude_if=lambda request: request is None)  # the id of the task that asked

    @property
    def subject(self) -> str:
        if self.withdraws:
            return f"override {self.withdraws}"
        return f"{self.log} where {self.condition}" if self.condition else ", ".join(self.accepts)


def overrides(project: Project, day: date | None = None, *, in_force: bool = True) -> list[Override]:
    """The overrides that cover `day`, oldest first; without `in_force`, withdrawn ones and withdrawals too."""
    entries = [each for each in _journal(project).entries() if day is None or each.first <= day <= each.last]
    withdrawn = {each.withdraws for each in entries}
    return [each for each in entries if not in_force or (each.action != "withdraw" and each.number not in withdrawn)]


def stored_checks(project: Project, day: date, name: str | None = None) -> list[Manifest]:
    """The checks of one source on a day, or of every source and synthesized feature."""
    lake, sources = project.lake, [name] if name else project.settings.sources
    found = [lake.manifest(kind.path(each), day) for each in sources for kind in (DAY_CHECKS, HISTORY_CHECKS)]
    if name is None:
        features = FEATURE_CHECKS.path(day_key(day))
        found += [lake.manifest(features, each) for each in lake.keys(features)]
    return [manifest for manifest in found if manifest]


def accept(
    project: Project,
    day: date,
    *,
    actor: str,
    reason: str,
    log: str | None = None,
    alerts: Mapping[str, date] | None = None,
    request: str | None = None,
) -> Override:
    """Let a day in despite the failures that block it now, in one log or in all.

    Where none does, it accepts the day's `alerts`, each of which is given with its first day.
    """
    checked = stored_checks(project, day, _known_source(project, log) if log else None)
    if not checked:
        raise InputError(f"{day_key(day)} has not been checked; `installcast quality CONFIG` lists the days that have")
    accepted = {failure for each in overrides(project, day) for failure in each.accepts}
    failures = sorted({failure for manifest in checked for failure in manifest.result(CheckSummary).blocks} - accepted)
    if alerts and not failures:
        first = min(alerts.values())
        return _record(project, actor, reason, request, action="accept", first=first, last=day, accepts=sorted(alerts))
    if not failures:
        cause = f"no check of {log} blocks" if log else "no alert holds and no check blocks"
        raise InputError(f"{cause} {day_key(day)}, so there is nothing to accept")
    return _record(project, actor, reason, request, action="accept", first=day, last=day, accepts=failures)


def exclude(
    project: Project,
    first: date,
    last: date,
    condition: str,
    *,
    actor: str,
    reason: str,
    log: str | None = None,
    request: str | None = None,
) -> tuple[Override, int]:
    """Keep out the rows that arrive from `first` to `last` and meet the condition. Also counts those stored so far."""
    name = _known_source(project, log or project.settings.main_name)
    if last < first:
        raise InputError(f"the last day, {day_key(last)}, is before the first, {day_key(first)}")
    days = project.lake.days(EVENTS.path(name))
    covered = [day for day in days if first <= day <= last]
    if not days:
        raise InputError(f"{name} has no stored rows to try the condition on; run `installcast run` first")
    stored = [events for day in covered or days[-1:] if (events := project.lake.manifest(EVENTS.path(name), day))]
    headers: dict[str, str] = {}
    for events in stored:
        headers |= readable_columns(project, name, events, joined_tables(project, name, events.day))
    from installcast.quality.exclusion_sql import require_columns

    require_columns(condition, headers)
    matches = sum(_count_matches(project, name, events, condition) for events in stored)
    entry = _record(
        project, actor, reason, request, action="exclude", first=first, last=last, log=name, condition=condition
    )
    return entry, matches if covered else 0


def withdraw(project: Project, number: int, *, actor: str, reason: str, request: str | None = None) -> Override:
    target = next((each for each in overrides(project) if each.number == number), None)
    if target is None:
        raise InputError(f"no override {number} is in force; `installcast quality CONFIG` lists those that are")
    return _record(
        project, actor, reason, request, action="withdraw", first=target.first, last=target.last, withdraws=number
    )


def tables_needed(project: Project, name: str, events: Manifest, conditions: list[str]) -> list[Lookup]:
    """The joined tables, if the conditions name a column that the log lacks."""
    from installcast.quality.exclusion_sql import named_columns  # its parser is slow to import, and seldom needed

    own = set(map(stored_name, readable_columns(project, name, events, []).values()))
    named = {stored_name(column) for condition in conditions for column in named_columns(condition)}
    return [] if named <= own else joined_tables(project, name, events.day)


def readable_columns(project: Project, name: str, events: Manifest, tables: Sequence[Lookup]) -> dict[str, str]:
    return table_headers(project.lake, tables, events.day) | SourceColumns.of(project.settings, name).spellings(events)


def _count_matches(project: Project, name: str, events: Manifest, condition: str) -> int:
    from installcast.quality.exclusion_sql import to_sql, unguarded_sql

    tables = tables_needed(project, name, events, [condition])
    with project.duckdb() as engine:
        define_rows(project.lake, engine, "events", events, EVENTS.result(events).columns)
        join_lookups(project, engine, "events", tables, "joined", events.day)
        headers = readable_columns(project, name, events, tables)
        matches = to_sql(condition, headers)
        engine.connection.execute("CREATE TEMP TABLE blank AS FROM joined LIMIT 0; INSERT INTO blank DEFAULT VALUES")
        try:
            # On an empty row, only a fault of the condition itself can fail, such as a mistyped time or pattern.
            engine.rows(f"SELECT {unguarded_sql(condition, headers)} FROM blank")
            return int(engine.rows(f"SELECT count(*) FILTER ({matches}) AS matches FROM joined")[0]["matches"])
        except (duckdb.ProgrammingError, duckdb.DataError) as error:
            raise InputError(f"the condition cannot be evaluated: {str(error).splitlines()[0]}") from None


def _known_source(project: Project, name: str) -> str:
    if name not in project.settings.sources:
        raise project.settings.error("logs", f"no log or table {name!r}; {suggest(name, project.settings.sources)}")
    return name


def _record(project: Project, actor: str, reason: str, request: str | None, **decision: Any) -> Override:
    if not (actor.strip() and reason.strip()):
        raise InputError("an override needs a reason and the name of who decided")
    stamp = {"actor": actor.strip(), "reason": reason.strip(), "recorded_at": datetime.now(UTC).replace(microsecond=0)}
    entry = _journal(project).append(
        lambda latest: Override(number=latest.number + 1 if latest else 1, request=request, **stamp, **decision)
    )
    assert entry is not None
    return entry


def _journal(project: Project) -> Journal[Override]:
    return Journal(project.lake.storage, "overrides", Override)
