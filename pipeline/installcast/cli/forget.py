"""Erasing users."""

import getpass
from pathlib import Path
from typing import Annotated

import typer

from installcast.cli.common import AsJson, Config, open_project, print_json
from installcast.cli.quality import Actor, Reason


def forget(
    config: Config,
    users: Annotated[Path, typer.Option(metavar="FILE", help="Their ids, one on each line.", show_default=False)],
    reason: Reason,
    actor: Actor = None,
    as_json: AsJson = False,
) -> None:
    """Erase users from the workspace and the ranker, and keep them out of logs read later. It cannot be undone."""
    from installcast.tasks.forget import forget

    done = forget(open_project(config), users, actor=actor or getpass.getuser(), reason=reason)
    if as_json:
        print_json(done)
        return
    typer.echo(
        "Users forgotten: {users:,}, of whom {found:,} had stored rows. Rows erased: {rows:,}."
        " Tables changed: {tables:,}; models: {models:,}; reports and records: {documents:,}.".format(**done)
    )
    typer.echo("Rankers drop them at their next refresh, and the next run trains without them. Not reached:")
    for place in done["not_reached"]:
        typer.echo(f"- {place}")
