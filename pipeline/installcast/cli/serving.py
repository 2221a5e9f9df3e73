"""`serve` and `export`."""

from pathlib import Path
from typing import Annotated

import typer

from installcast.cli.common import Config, open_project


def serve(
    config: Config,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes; each holds its own models.")] = 1,
) -> None:
    """Rank and score ads over HTTP, until Ctrl-C. Set INSTALLCAST_SERVING_TOKEN to require a bearer token."""
    project = open_project(config)
    from installcast.serving.server import serve

    serve(project, host, port, workers)


def export(
    config: Config,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to make.")] = Path("export"),
) -> None:
    """Write the champions' weights, bins and feature tables, with sample scores, for your own ad server."""
    project = open_project(config)
    from installcast.serving.export import export

    models = export(project, output)["models"]
    typer.echo(f"Wrote {len(models)} model{'s' * (len(models) != 1)} to {output}", err=True)
