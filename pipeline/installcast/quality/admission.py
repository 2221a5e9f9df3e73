"""The gate between a day's events and everything that is built on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial

from installcast.attribution import join_lookups, lookup_inputs
from installcast.lake import ADMITTED, EVENTS, Manifest, Output, Project, Runtime, Step
from installcast.lake.events import AdmissionParams, Admitted, Arrivals, Events
from installcast.model import Lookup
from installcast.quality.checked_rows import define_rows
from installcast.quality.overrides import Override, overrides, readable_columns, stored_checks, tables_needed
from installcast.quality.results import CheckSummary
from installcast.quality.served_scores import define_with_scores, score_log_files, score_log_join
from installcast.schema.errors import NotReadyError
from installcast.schema.hashing import fingerprint


@dataclass(frozen=True)
class _Inputs:
    name: str
    events: Manifest | None
    checked: bool
    lookups: Sequence[Lookup]
    tables: Sequence[Manifest]
    scores: Sequence[str]  # the score log's files


def admission_step(project: Project, name: str, day: date) -> Step:
    """Make this once the day's checks of every log are stored: blocked outcomes also keep the main log out.

    Outcomes that stand in their parent's row are always admitted, and fall away in attribution if the parent does.
    """
    settings = project.settings
    events, decided = project.lake.manifest(EVENTS.path(name), day), overrides(project, day)
    reasons, conditions = _decision(project, name, day, decided)
    lookups = tables_needed(project, name, events, conditions) if events and conditions else []
    scores = (
        score_log_files(project, events) if events and name == settings.main_name and settings.joins_score_log else []
    )
    params = AdmissionParams(
        scores=score_log_join(project, scores) if scores else None,
        reasons=reasons,
        exclusions=conditions,
        files=events.files.get("events") if events else None,
        headers=readable_columns(project, name, events, lookups) if events and conditions else {},
    )
    tables = lookup_inputs(project.lake, lookups, day, day)
    checked = name not in settings.sources or bool(stored_checks(project, day, name))
    inputs = _Inputs(name, events, checked, lookups, tables, scores)
    return ADMITTED.step(project, [name], day, params, [events, *tables], partial(_build, inputs))


def awaits_admission(project: Project, day: date) -> bool:
    """Whether a run has yet to keep out or let in what the day's checks and overrides now ask for."""
    decided = overrides(project, day)
    for name in project.settings.sources:
        if not project.lake.manifest(EVENTS.path(name), day):
            continue
        reasons, conditions = _decision(project, name, day, decided)
        admitted = project.lake.manifest(ADMITTED.path(name), day)
        if admitted is None:
            return True
        stored = ADMITTED.params(admitted)
        if not admitted.cleaned and (bool(stored.reasons), stored.exclusions) != (bool(reasons), conditions):
            return True
    return False


def _decision(project: Project, name: str, day: date, decided: Sequence[Override]) -> tuple[list[str], list[str]]:
    """Why the stream's day is to be kept out, and the conditions of the rows to exclude."""
    settings, sources = project.settings, [name]
    if name == settings.main_name:  # rows whose outcomes are missing would be learnt as negatives
        sources += [outcome for outcome in ("clicks", "conversions") if outcome != name]
    checks = [check for each in sources if each in settings.sources for check in stored_checks(project, day, each)]
    conditions = sorted({each.condition for each in decided if each.condition and each.log == name})
    return _unaccepted(checks, decided), conditions


def blocking_reasons(project: Project, day: date, checks: Sequence[Manifest]) -> list[str]:
    """The failures among those checks that block the day and have not been accepted."""
    return _unaccepted(checks, overrides(project, day))


def _unaccepted(checks: Sequence[Manifest], decided: Sequence[Override]) -> list[str]:
    accepted = {failure for override in decided for failure in override.accepts}
    blocks = (block for check in checks for block in check.result(CheckSummary).blocks.items())
    return [reason for failure, reason in blocks if failure not in accepted]


def _build(inputs: _Inputs, runtime: Runtime, params: AdmissionParams, output: Output) -> Admitted:
    events, blocked = inputs.events, bool(params.reasons)
    if events and not inputs.checked:
        raise NotReadyError(f"{inputs.name} has not been checked for {events.key}; run `installcast run` first")
    stored, kept = EVENTS.result(events) if events else Events(), Arrivals()
    if events and not blocked:
        kept = (
            _write_remaining(runtime, params, inputs, events, output) if params.exclusions or params.scores else stored
        )
        output.files.setdefault("events", list(events.files.get("events", ())))
    excluded = 0 if blocked else stored.rows - kept.rows
    applied = [params.exclusions, [table.digest for table in inputs.tables]]
    scores = [params.scores.model_dump()] if params.scores and not blocked else []
    output.digest = fingerprint([events and events.digest, blocked, applied if excluded else None, *scores])
    return Admitted(
        rows=kept.rows,
        first_time=kept.first_time,
        blocked=blocked,
        reasons=params.reasons,
        excluded=excluded,
        columns=stored.columns,
    )


def _write_remaining(
    runtime: Runtime, params: AdmissionParams, inputs: _Inputs, events: Manifest, output: Output
) -> Arrivals:
    """Write the rows that no condition excludes, with their served scores, unless that changes nothing."""
    from installcast.quality.exclusion_sql import to_sql

    excluded = " OR ".join(to_sql(condition, params.headers) for condition in params.exclusions) or "FALSE"
    with runtime.duckdb() as engine:
        define_rows(runtime.lake, engine, "events", events, EVENTS.result(events).columns)
        join_lookups(runtime, engine, "events", inputs.lookups, "joined", events.day)
        engine.define("remaining", f"SELECT * FROM joined WHERE NOT ({excluded})")
        kept = Arrivals(**engine.rows("SELECT count(*) AS rows, min(event_time) AS first_time FROM remaining")[0])
        if kept.rows < EVENTS.result(events).rows or (kept.rows and params.scores):
            engine.view("stored", runtime.lake.paths([events], "events"), {})
            engine.define("kept", f"SELECT {', '.join(engine.columns('stored'))} FROM remaining")
            if params.scores:
                define_with_scores(runtime.lake, engine, "kept", inputs.scores, params.scores, "scored")
            engine.write(f"SELECT * FROM {'scored' if params.scores else 'kept'}", output.path("events"))
    return kept
