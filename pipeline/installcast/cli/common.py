"""Arguments and output that commands share. Heavy imports stay inside commands, so that --help is quick."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from installcast.schema.days import parse_day

if TYPE_CHECKING:
    from installcast.lake import Project

Config = Annotated[Path, typer.Argument(metavar="CONFIG", help="The settings file.", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]


def day_option(flag: str, meaning: str) -> Any:
    return typer.Option(flag, parser=parse_day, metavar="YYYY-MM-DD", help=meaning, show_default=False)


Day = Annotated[date | None, day_option("--day", "The day to work as of; by default the newest.")]


def open_project(config: Path) -> "Project":
    from installcast.lake import Project

    return Project.open(config)


def print_json(content: object) -> None:
    sys.stdout.write(json.dumps(content, indent=2, default=str, allow_nan=False) + "\n")


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    # Without markup, brackets in a user's values stay text. A pipe has no width to wrap at.
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200).print(table)


def _cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)
