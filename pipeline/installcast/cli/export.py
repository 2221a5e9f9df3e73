"""`export`."""

from pathlib import Path
from typing import Annotated

import typer

from installcast.cli.common import Config, open_project


def export(
    config: Config,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to make.")] = Path("export"),
    export_format: Annotated[
        int,
        typer.Option("--format", min=1, max=2, help="1 has tables alone; 2 also factors, lists and longer crosses."),
    ] = 1,
) -> None:
    """Write the champions' weights, bins and feature tables, with sample scores, for your own ad server."""
    project = open_project(config)
    from installcast.serving.export import export

    models = export(project, output, export_format)["models"]
    typer.echo(f"Wrote {len(models)} model{'s' * (len(models) != 1)} to {output}", err=True)
    if simpler := [f"{model['vertical']} {model['task'].upper()}" for model in models if model["tables_only"]]:
        typer.echo(
            f"Format 1 cannot hold every term of: {', '.join(simpler)}. Each was written as fitted without factors,"
            " lists and crosses of three fields, so its scores differ from the ranker's. --format 2 writes every term.",
            err=True,
        )
