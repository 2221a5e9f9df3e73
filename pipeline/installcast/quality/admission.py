"""The gate between a day's events and everything that is built on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial

from installcast.lake import Manifest, Output, Project, Step
from installcast.quality.conditions import to_sql
from installcast.quality.overrides import Override, overrides, readable_columns, tables_needed, verdicts
from installcast.quality.rows import define_rows, join_tables, spellings
from installcast.schema.days import day_key
from installcast.schema.errors import NotReadyError
from installcast.schema.hashing import fingerprint


@dataclass(frozen=True)
class _Decision:
    name: str
    events: Manifest | None
    checked: bool
    reasons: list[str]
    conditions: list[str]
    tables: Mapping[str, Manifest]


def admission_step(project: Project, name: str, day: date) -> Step:
    """Make this once the day's checks of every log are stored: blocked outcomes also keep the main log out.

    Outcomes that stand in their parent's row are always admitted, and fall away in attribution if the parent does.
    """
    settings = project.settings
    events, decided = project.lake.manifest(f"events/{name}", day), overrides(project, day)
    own = verdicts(project, day, name) if name in settings.sources else []
    reasons = _unaccepted(own, decided)
    if name == settings.main_name:
        # Rows whose outcomes are missing would be learnt as negatives.
        for outcome in ("clicks", "conversions"):
            if outcome != name and outcome in settings.logs.named:
                reasons += _unaccepted(verdicts(project, day, outcome), decided)
    conditions = sorted({each.condition for each in decided if each.condition and each.log == name})
    tables = tables_needed(project, name, events, conditions) if events and conditions else {}
    decision = _Decision(name, events, bool(own) or name not in settings.sources, reasons, conditions, tables)
    return Step(
        kind=f"admitted/{name}",
        key=day_key(day),
        build=partial(_build, project, decision),
        inputs=[*filter(None, [events]), *tables.values()],
        # A corrected file may give the same rows under new keys.
        settings={
            "reasons": reasons,
            "exclusions": conditions,
            "files": events.files.get("events") if events else None,
        },
    )


def blocking_reasons(project: Project, day: date, checks: Sequence[Manifest]) -> list[str]:
    """The failures among those checks that block the day and have not been accepted."""
    return _unaccepted(checks, overrides(project, day))


def _unaccepted(checks: Sequence[Manifest], decided: Sequence[Override]) -> list[str]:
    accepted = {failure for override in decided for failure in override.accepts}
    return [reason for check in checks for failure, reason in check.facts["blocks"].items() if failure not in accepted]


def _build(project: Project, decision: _Decision, output: Output) -> None:
    events, blocked = decision.events, bool(decision.reasons)
    if events and not decision.checked:
        raise NotReadyError(f"{decision.name} has not been checked for {events.key}; run `installcast run` first")
    output.facts |= {
        "blocked": blocked,
        "reasons": decision.reasons,
        "rows": 0,
        "excluded": 0,
        "first_time": None,
        "columns": events.facts["columns"] if events else {},
    }
    if events and not blocked:
        output.facts |= {"rows": events.facts["rows"], "first_time": events.facts["first_time"]}
        if not (decision.conditions and _write_remaining(project, decision, events, output)):
            output.files["events"] = list(events.files.get("events", ()))
    applied = [decision.conditions, [table.digest for table in decision.tables.values()]]
    output.digest = fingerprint([events and events.digest, blocked, applied if output.facts["excluded"] else None])


def _write_remaining(project: Project, decision: _Decision, events: Manifest, output: Output) -> bool:
    """Write the rows that no condition excludes, unless that is all of them."""
    headers = readable_columns(project, decision.name, events, decision.tables)
    excluded = " OR ".join(to_sql(condition, headers) for condition in decision.conditions)
    with project.duckdb() as engine:
        define_rows(project, engine, "events", events, spellings(project.settings, decision.name, events))
        view = join_tables(project, engine, "events", decision.tables, events.day)
        engine.define("remaining", f"SELECT * FROM {view} WHERE NOT ({excluded})")
        rows, first_time = engine.rows("SELECT count(*), min(event_time) FROM remaining")[0].values()
        if rows == events.facts["rows"]:
            return False
        engine.view("stored", project.lake.paths([events], "events"), {})
        engine.write(f"SELECT {', '.join(engine.columns('stored'))} FROM remaining", output.path("events"))
    first_time = first_time and first_time.isoformat()
    output.facts |= {"rows": rows, "excluded": events.facts["rows"] - rows, "first_time": first_time}
    return True
