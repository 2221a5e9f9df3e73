"""`run`, `backfill`, `predict`, `status` and `clean`."""

from collections import defaultdict
from datetime import date
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any

import typer

from installcast.cli.common import AsJson, Config, Day, day_option, open_project, print_json, print_table
from installcast.cli.funnel import print_funnel
from installcast.cli.hourly import print_updates

_NEAR_MISSES_SHOWN = 5


def run(
    config: Config,
    day: Day = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would be built, and build nothing.")] = False,
    fail_on_alert: Annotated[
        bool,
        typer.Option("--fail-on-alert", help="Also exit with 1 while an alert stands or the newest day is blocked."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Go from logs to promoted models, without Airflow. Exits with 1 if a vertical has no champion to serve it."""
    project = open_project(config)
    from installcast.tasks import run as tasks

    if not dry_run:
        summary = tasks.run(project, day)
        finish_run(summary, as_json)
        if fail_on_alert and (summary["alerts"] or tasks.newest_day_is_blocked(project, day)):
            raise typer.Exit(1)
    elif as_json:
        print_json(tasks.dry_run(project, day))
    else:
        _print_plan(tasks.dry_run(project, day)["steps"])


def _print_plan(steps: list[dict[str, Any]]) -> None:
    if not steps:
        typer.echo("Everything is up to date, and a run would build nothing.")
        return
    by_kind = defaultdict(list)
    for step in steps:
        by_kind[step["kind"].partition("/")[0]].append(step)
    rows = []
    for kind, alike in by_kind.items():
        certain = [step for step in alike if step["certain"]]
        first = certain[0] if certain else None
        why = f"{first['kind']}/{first['key']}: {first['reason']}" if first else ""
        rows.append((kind, len(certain), len(alike) - len(certain), why))
    print_table("Would build", ("kind", "steps", "if their inputs change", "the first, and why"), rows)
    typer.echo("The later steps of a new day are known only once its files have been read. --json lists each step.")


def backfill(
    config: Config,
    first: Annotated[date, day_option("--from", "The first day to read.")],
    last: Annotated[date, day_option("--to", "The last day to read.")],
    concurrency: Annotated[int, typer.Option(min=1, max=64, help="How many days' files are read at once.")] = 2,
    as_json: AsJson = False,
) -> None:
    """Read the files of past days, redo what depends on them, and train once, as of the newest stored day."""
    project = open_project(config)
    from installcast.tasks.backfill import backfill

    finish_run(backfill(project, first, last, concurrency), as_json)


def finish_run(summary: dict[str, Any], as_json: bool) -> None:
    """Print what a run came to, and exit with 1 unless every vertical is served."""
    if as_json:
        print_json(summary)
    else:
        _print_run(summary)
    if not summary["served"]:
        raise typer.Exit(1)


def predict(
    config: Config,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Rows in the main log's layout; outcomes are optional.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The CSV file to write.", show_default=False)],
) -> None:
    """Score a file's rows, in order, into the columns pctr, pcvr and value, and count unknown values."""
    project = open_project(config)
    from installcast.tasks.predict import predict

    done = predict(project, file, output)
    typer.echo(f"Wrote {done.rows:,} rows to {output}", err=True)
    for (field, limit), rows in done.long_lists.items():
        typer.echo(f"{field}: {rows:,} rows have over {limit:,} values, so a fixed sample of them was used", err=True)
    for task, columns in done.unknown.items():
        for each in columns:
            near = [f"{given!r} for {known!r}" for given, known in each.near_misses.items()]
            more = f" and {len(near) - _NEAR_MISSES_SHOWN:,} more" if len(near) > _NEAR_MISSES_SHOWN else ""
            typer.echo(
                f"{each.column}: the {task.upper()} model does not know {each.values:,} of its values,"
                f" in {each.rows:,} of {done.rows:,} rows"
                + (f"; near misses: {', '.join(near[:_NEAR_MISSES_SHOWN])}{more}" if near else ""),
                err=True,
            )


def status(config: Config, as_json: AsJson = False) -> None:
    """Show which days are complete, stale, blocked or missing, which models are stale, the champions and alerts."""
    project = open_project(config)
    from installcast.tasks.status import status

    found = status(project)
    if as_json:
        print_json(found)
        return
    alike = (list(days) for _, days in groupby(found["days"], itemgetter("state", "reasons")))
    print_table("Days", ("days", "state", "why"), map(_days_row, alike))
    stale = [(_model_name(each), each["day"], each["reason"]) for each in found["models"] if each["reason"]]
    if stale:
        print_table("Models that the next run trains or gates again", ("vertical", "day", "why"), stale)
    champions = [
        (champion["vertical"], champion["version"], champion["day"], "provisional" if champion["provisional"] else "")
        for champion in found["champions"]
    ]
    print_table("Champions", ("vertical", "version", "trained through", ""), champions)
    print_updates(found["updates"])
    if not champions:
        typer.echo("There is no champion yet; `installcast run` trains one.")
    for line in (*found["alerts"], *found["problems"]):
        typer.echo(line)


def _days_row(days: list[dict[str, Any]]) -> tuple[str, str, str]:
    first = days[0]
    span = first["day"] if len(days) == 1 else f"{first['day']} to {days[-1]['day']}"
    return span, first["state"], "; ".join(first["reasons"])


def clean(
    config: Config,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be removed, and remove nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove days past retention_days and what killed runs left. What serving or a rollback needs always stays."""
    project = open_project(config)
    from installcast.tasks.clean import clean

    found = clean(project, dry_run)
    if as_json:
        print_json(found)
        return
    names = {"expired": "past the retention period", "orphaned": "replaced or never committed", "scratch": "scratch"}
    rows = [(name, found[key]["files"], found[key]["bytes"] / 1e6) for key, name in names.items()]
    print_table("Would remove" if dry_run else "Removed", ("what", "files", "MB"), rows)
    if found["first_day"]:
        typer.echo(f"The {found['retention_days']} days from {found['first_day']} are kept.")
    if found["retention_days"] > project.settings.retention_days:
        typer.echo(f"retention_days is {project.settings.retention_days}, but a run reads {found['retention_days']}.")


def _print_run(summary: dict[str, Any]) -> None:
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
    for line in (*summary["alerts"], *summary["notes"], *summary["problems"]):
        typer.echo(line)
    typer.echo(
        "Every vertical has a champion." if summary["served"] else "Not every vertical has a champion to serve it."
    )


def _task_outcome(model: dict[str, Any], task: str) -> tuple[str, str]:
    """One task's gate outcome and release. A candidate can go ahead without one task's model."""
    gates, action = model["gates"], model["release"]["action"]
    if not any(each["accepted"] for each in gates["tasks"].values()):
        return gates["outcome"], action
    return gates["tasks"][task]["outcome"], action if gates["tasks"][task]["accepted"] else "left out"


def _model_name(model: dict[str, Any]) -> str:
    return str(model["vertical"]) + ("" if model["recipe"] == "default" else f" ({model['recipe']})")
