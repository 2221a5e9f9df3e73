"""`run`, `backfill`, `predict`, `status` and `clean`."""

from collections import defaultdict
from datetime import date
from pathlib import Path
from typing import Annotated, Any

import typer

from installcast.cli.common import AsJson, Config, Day, day_option, open_project, print_json, print_table
from installcast.cli.summaries import print_run, print_status

_NEAR_MISSES_SHOWN = 5
FailOnAlert = Annotated[
    bool, typer.Option("--fail-on-alert", help="Exit with 1 on any error, such as an alert or a blocked newest day.")
]


def run(
    config: Config,
    day: Day = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would be built, and build nothing.")] = False,
    fail_on_alert: FailOnAlert = False,
    as_json: AsJson = False,
) -> None:
    """Go from logs to promoted models, without Airflow. Exits with 1 if a vertical has no champion to serve it."""
    project = open_project(config)
    from installcast.serving.precompile import compiling_meanwhile
    from installcast.tasks import run as tasks

    if not dry_run:
        with compiling_meanwhile():
            summary = tasks.run(project, day)
        finish_run(summary, as_json)
        if fail_on_alert and summary["state"] == "error":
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
        print_run(summary)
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


def status(config: Config, fail_on_alert: FailOnAlert = False, as_json: AsJson = False) -> None:
    """Say whether all is well, and if not what to do. It also lists the days, the stale models and the champions."""
    project = open_project(config)
    from installcast.tasks.status import status

    found = status(project)
    if as_json:
        print_json(found)
    else:
        print_status(found)
    if fail_on_alert and found["state"] == "error":
        raise typer.Exit(1)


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
