"""`report`."""

from pathlib import Path
from typing import Annotated

import typer

from installcast.cli.common import Config, open_project
from installcast.schema.errors import InputError

_PAGES = "overview, quality, quality/DAY, models, model/VERSION, crosses or experiments."


def report(
    config: Config,
    page: Annotated[str, typer.Argument(metavar="[PAGE]", help=_PAGES)] = "overview",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default, a file here that is named for the page.")
    ] = None,
) -> None:
    """Save a report as one HTML file that needs nothing else, and print its path."""
    project = open_project(config)
    from installcast.reports import render_page

    made = render_page(project, page, standalone=True)
    if made.error:
        raise InputError(made.error)
    file = output or Path(made.file_name)
    try:
        file.write_text(made.html, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}") from None
    typer.echo(file)
