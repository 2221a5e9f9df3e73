"""Listing the pool of crosses, and discovering it again."""

from datetime import date
from typing import TYPE_CHECKING, Annotated

import typer

from installcast.cli.common import AsJson, Config, Day, open_project, print_json, print_table

if TYPE_CHECKING:
    from installcast.crosses import Entry

Discover = Annotated[bool, typer.Option("--discover", help="First search the stored examples for a new pool.")]


def crosses(config: Config, day: Day = None, discover: Discover = False, as_json: AsJson = False) -> None:
    """List the crosses that training uses, with their source and measured gain."""
    from installcast.crosses import pool_as_of, pool_entries

    project = open_project(config)
    if discover:
        from installcast.tasks.discover import vet

        vet(project, day)
    pool = pool_as_of(project, day or date.max)
    entries = pool_entries(project, pool)
    if as_json:
        print_json([entry.model_dump(mode="json") for entry in entries])
        return
    if entries:
        headings = ("Task", "Vertical", "Cross", "Source", "Log loss lowered by", "Strongest values")
        print_table(f"Pool {pool.version}" if pool else "Pinned crosses", headings, map(_row, entries))
    if pool is None:
        typer.echo(f"There is no pool {f'as of {day}' if day else 'yet'}; `installcast run` makes the first.")
    elif not entries:
        typer.echo(f"Pool {pool.version} has no cross to use.")
    if any(entry.borrowed for entry in entries):
        typer.echo("* on this vertical's rows, with weights learnt from all verticals")


def _row(entry: "Entry") -> tuple[str | None, ...]:
    gain = strongest = None
    if entry.gain is not None:
        gain = f"{entry.gain:.2%} ({entry.gain_low:.2%} to {entry.gain_high:.2%}){'*' if entry.borrowed else ''}"
    if entry.strongest:
        strongest = f"{' x '.join(entry.strongest[0].values)} ({entry.strongest[0].weight:+.2f})"
    return entry.task.upper(), entry.vertical, " x ".join(entry.fields), entry.source, gain, strongest
