"""Reading the data checks, and overriding them."""

import getpass
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from installcast.cli.common import AsJson, Config, day_option, open_project, print_json, print_table
from installcast.cli.funnel import print_funnel
from installcast.schema.days import day_key
from installcast.schema.errors import InputError

if TYPE_CHECKING:
    from installcast.lake import Project
    from installcast.quality import DayQuality, Override

Reason = Annotated[str, typer.Option(help="Why, for the record.", show_default=False)]
Actor = Annotated[str | None, typer.Option(help="Who decided; by default your login name.", show_default=False)]


def quality(
    config: Config,
    day: Annotated[date | None, day_option("--day", "Show this day's results; by default all days in brief.")] = None,
    suites: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Also save the day's checks there, as Great Expectations' JSON."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show the stored results of the data checks, and the overrides in force."""
    project = open_project(config)
    if day is None:
        if suites:
            raise InputError("--suites saves the checks of one day; give --day")
        _show_days(project, as_json)
        return
    _show_day(project, day, as_json)
    if suites:
        from installcast.quality.suites import save_suites

        typer.echo(f"Saved {save_suites(project, day, suites)} suites and their results in {suites}", err=True)


def accept(
    config: Config,
    day: Annotated[date, day_option("--day", "The day that is blocked or has an alert.")],
    reason: Reason,
    log: Annotated[str | None, typer.Option(help="Accept only this log's failures.", show_default=False)] = None,
    actor: Actor = None,
) -> None:
    """Let a blocked day into training, despite the checks that it fails now, or end the hold of its alerts."""
    _override(config, "accept", actor, reason=reason, day=day, log=log)


def exclude(
    config: Config,
    first: Annotated[date, day_option("--from", "The first day of arrival.")],
    where: Annotated[str, typer.Option(help="An SQL condition, such as \"channel = '107'\".", show_default=False)],
    reason: Reason,
    last: Annotated[date | None, day_option("--to", "The last day; by default the first.")] = None,
    log: Annotated[str | None, typer.Option(help="By default the main log.", show_default=False)] = None,
    actor: Actor = None,
) -> None:
    """Keep the rows that meet a condition, such as fraudulent clicks, out of everything built on those days."""
    _override(config, "exclude", actor, reason=reason, day=first, last_day=last and day_key(last), where=where, log=log)


def withdraw(
    config: Config,
    number: Annotated[int, typer.Argument(help="As `installcast quality` lists it.", show_default=False)],
    reason: Reason,
    actor: Actor = None,
) -> None:
    """Undo an acceptance or an exclusion."""
    _override(config, "withdraw", actor, reason=reason, number=number)


def _override(config: Path, action: str, actor: str | None, **asked: Any) -> None:
    project = open_project(config)
    from installcast.tasks.override import override

    typer.echo(override(project, action, actor=actor or getpass.getuser(), **asked)["summary"])


def _show_days(project: "Project", as_json: bool) -> None:
    from installcast.quality import checked_days, day_quality, overrides, stored_funnel

    days = [summary for day in checked_days(project) if (summary := day_quality(project, day))]
    funnel = stored_funnel(project, days[0].day, days[-1].day) if days else None
    if as_json:
        listed = [summary.model_dump(mode="json") | {"day": day_key(summary.day)} for summary in days]
        print_json(
            {"days": listed, "funnel": funnel and funnel.model_dump(), "overrides": _as_json(overrides(project))}
        )
        return
    rows = [(day_key(each.day), _state(each), each.checks, each.warnings, "\n".join(each.reasons)) for each in days]
    print_table("Data quality", ("Day", "State", "Checks", "Warnings", "Blocked by"), rows)
    if funnel:
        print_funnel(funnel, "all these days")
    _print_overrides(overrides(project, in_force=False))


def _show_day(project: "Project", day: date, as_json: bool) -> None:
    from installcast.quality import day_quality, day_results, likely_cause, overrides, stored_funnel

    summary = day_quality(project, day)
    if summary is None:
        raise InputError(f"{day_key(day)} has not been checked; without --day, this lists the days that have")
    reports = day_results(project, day)
    results = [(report.name, result) for report in reports for result in report.results]
    funnel = stored_funnel(project, day, day)
    if as_json:
        listed = [{"name": name, **result.model_dump(mode="json")} for name, result in results]
        details = {"day": day_key(day), "results": listed, "overrides": _as_json(overrides(project, day))}
        print_json(summary.model_dump(mode="json") | details | {"funnel": funnel and funnel.model_dump()})
        return
    failed = [
        (result.source or name, result.check, result.severity, result.message)
        for name, result in results
        if not result.passed
    ]
    typer.echo(f"{day_key(day)}: {_state(summary)}; {len(results) - len(failed)} of {len(results)} checks passed")
    if cause := likely_cause(project, day, reports):
        typer.echo(f"Likely cause: {cause.text}. What to do: {cause.action}.")
        print_table("Failed checks", ("Source", "Check", "Severity", "Finding"), failed)
    if funnel:
        print_funnel(funnel, day_key(day))
    _print_overrides(overrides(project, day, in_force=False))


def _as_json(entries: Sequence["Override"]) -> list[dict[str, object]]:
    return [entry.model_dump(mode="json", exclude={"format", "withdraws", "request"}) for entry in entries]


def _print_overrides(entries: Sequence["Override"]) -> None:
    rows = [
        (
            *(entry.number, f"{entry.recorded_at:%Y-%m-%d %H:%M}", entry.action),
            " to ".join(map(day_key, sorted({entry.first, entry.last}))),
            *(entry.subject, entry.actor, entry.reason),
        )
        for entry in entries
    ]
    if rows:
        print_table("Overrides", ("Number", "When, UTC", "Action", "Days", "What", "By", "Reason"), rows)


def _state(summary: "DayQuality") -> str:
    return summary.state + (", awaiting a run" if summary.awaits_run else "")
