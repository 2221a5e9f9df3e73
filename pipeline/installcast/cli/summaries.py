"""What `run` and `status` print. Both end with what needs attention."""

from itertools import groupby
from operator import itemgetter
from typing import Any

import typer

from installcast.cli.common import print_table
from installcast.cli.funnel import print_funnel
from installcast.cli.hourly import print_updates

_LISTED = 6


def print_status(found: dict[str, Any]) -> None:
    alike = (list(days) for _, days in groupby(found["days"], itemgetter("state", "reasons")))
    print_table("Days", ("days", "state", "why"), map(_days_row, alike))
    stale = [(_model_name(each), each["day"], each["reason"]) for each in found["models"] if each["reason"]]
    if stale:
        print_table("Models that the next run trains or gates again", ("vertical", "day", "why"), stale)
    champions = [
        (each["vertical"], each["version"], each["day"], each["since"], "provisional" if each["provisional"] else "")
        for each in found["champions"]
    ]
    if champions:
        print_table("Champions", ("vertical", "version", "trained through", "serving since", ""), champions)
    print_updates(found["updates"])
    _print_findings(found["findings"])


def _days_row(days: list[dict[str, Any]]) -> tuple[str, str, str]:
    first = days[0]
    span = first["day"] if len(days) == 1 else f"{first['day']} to {days[-1]['day']}"
    return span, first["state"], "; ".join(first["reasons"])


def print_run(summary: dict[str, Any]) -> None:
    from installcast.quality import Funnel

    if funnel := summary["funnel"]:
        print_funnel(Funnel.model_validate(funnel), " to ".join(dict.fromkeys(funnel["days"])))
    rows = [
        (
            _model_name(model),
            task.upper(),
            *(metrics[name] for name in ("rows", "auc", "log_loss", "constant_log_loss", "bias")),
            *_task_outcome(model, task),
        )
        for model in summary["models"]
        for task, metrics in model["figures"].items()
    ]
    if rows:
        headings = ("vertical", "task", "rows", "AUC", "log loss", "constant", "bias", "gates", "release")
        print_table(f"Models of {summary['models'][0]['day']}, on the gate rows", headings, rows)
    for model in summary["models"]:
        doubted = any(_task_outcome(model, task)[0] != "passed" for task in model["figures"])
        reasons = [model["gates"]["reason"]] if doubted else []
        reasons += [model["release"]["reason"]] if model["release"]["action"] == "kept" else []
        for reason in dict.fromkeys(reasons):
            typer.echo(f"{_model_name(model)}: {reason}")
    # Each reason names its log. Blocked outcomes also block the main log, for the same reason.
    for day, why in dict.fromkeys((entry["day"], "; ".join(entry["reasons"])) for entry in summary["blocked"]):
        typer.echo(f"{day} is blocked: {why}")
    for note in summary["notes"]:
        typer.echo(note)
    serving = [each["version"] for each in summary["champions"]]
    more = f" and {len(serving) - _LISTED} more" if len(serving) > _LISTED else ""
    typer.echo(f"\nServing: {', '.join(serving[:_LISTED]) or 'nothing'}{more}.")
    typer.echo(
        "Every vertical has a champion." if summary["served"] else "Not every vertical has a champion to serve it."
    )
    _print_findings(summary["findings"])


def _print_findings(findings: list[dict[str, Any]]) -> None:
    if not findings:
        typer.echo("All is well.")
    for title in dict.fromkeys(map(itemgetter("title"), findings)):
        alike = [each for each in findings if each["title"] == title]
        typer.echo(f"{alike[0]['level'].capitalize()}: {title}")
        for each in alike[:_LISTED]:
            typer.echo(f"  {each['subject']}: {each['detail']}")
        if len(alike) > _LISTED:
            typer.echo(f"  and {len(alike) - _LISTED} more, which --json lists")
        typer.echo(f"  What to do: {alike[0]['action']}.")


def _task_outcome(model: dict[str, Any], task: str) -> tuple[str, str]:
    """One task's gate outcome and release. A candidate can go ahead without one task's model."""
    gates, action = model["gates"], model["release"]["action"]
    if not any(each["accepted"] for each in gates["tasks"].values()):
        return gates["outcome"], action
    return gates["tasks"][task]["outcome"], action if gates["tasks"][task]["accepted"] else "left out"


def _model_name(model: dict[str, Any]) -> str:
    return str(model["vertical"]) + ("" if model["recipe"] == "default" else f" ({model['recipe']})")
