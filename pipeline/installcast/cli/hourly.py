"""`update`."""

from typing import Annotated, Any

import typer

from installcast.cli.common import AsJson, Config, open_project, print_json, print_table


def update(
    config: Config,
    hour: Annotated[str, typer.Option(metavar="YYYY-MM-DDTHH", help="In UTC. What arrived before it is read.")],
    fail_on_alert: Annotated[bool, typer.Option("--fail-on-alert", help="Exit with 1 if there is an alert.")] = False,
    as_json: AsJson = False,
) -> None:
    """Correct the champions from the hours since their rows, and publish what passes the gates."""
    project = open_project(config)
    from installcast.tasks.update import update

    done = update(project, hour)
    if as_json:
        print_json(done)
    else:
        rows = [
            (
                ", ".join(each["verticals"]),
                each["task"].upper(),
                *map(each.get, ("rows", "positives", "outcome", "reason")),
            )
            for each in done["results"]
        ]
        print_table(
            f"Corrections as of {done['hour']}", ("verticals", "task", "rows", "positives", "gates", "why"), rows
        )
        left_out = (
            f"{each['task'].upper()} leaves out {line}" for each in done["results"] for line in each["left_out"]
        )
        for line in (*left_out, *done["alerts"], *done["notes"]):
            typer.echo(line)
        print_updates(done["updates"])
        if not done["updates"]:
            typer.echo("The champions serve with no update.")
    if fail_on_alert and done["alerts"]:
        raise typer.Exit(1)


def print_updates(updates: list[dict[str, Any]]) -> None:
    if updates:
        rows = [(each["vertical"], each["version"], ", ".join(each["tasks"]).upper()) for each in updates]
        print_table("Hourly updates that serve", ("vertical", "version", "corrects"), rows)
