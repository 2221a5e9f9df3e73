"""`serve` and `ads`."""

from typing import Annotated

import typer

from installcast.cli.common import AsJson, Config, open_project, print_json, print_table
from installcast.schema.errors import InputError


def serve(
    config: Config,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes, which share the models and tables.")] = 1,
) -> None:
    """Rank and score ads over HTTP, until Ctrl-C. Set INSTALLCAST_SERVING_TOKEN to require a bearer token."""
    project = open_project(config)
    from installcast.serving.server import serve

    serve(project, host, port, workers)


def ads(
    config: Config,
    ad: Annotated[str | None, typer.Argument(metavar="[ID]", help="The ad to change.", show_default=False)] = None,
    cells: Annotated[
        list[str] | None, typer.Option("--set", metavar="COLUMN=VALUE", help="May be repeated.", show_default=False)
    ] = None,
    paused: Annotated[
        bool | None, typer.Option("--pause/--resume", help="Stop or restart it.", show_default=False)
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Undo its changes, so that the table decides.")] = False,
    as_json: AsJson = False,
) -> None:
    """Add, re-price or pause an ad in the running ranker, and list the ads that differ from the table."""
    if (ad is None) == bool(cells or reset or paused is not None):
        raise InputError("give an ad's id together with --set, --pause, --resume or --reset")
    if malformed := next((cell for cell in cells or () if "=" not in cell), None):
        raise InputError(f"--set takes COLUMN=VALUE, not {malformed!r}")
    project = open_project(config)
    from installcast.serving.catalogue import changed_ads, update_ads
    from installcast.serving.messages import AdUpdate, AdUpdates

    if ad is not None:
        columns = dict(cell.split("=", 1) for cell in cells or ())
        update_ads(project, AdUpdates(ads={ad: AdUpdate(columns=columns, paused=paused, reset=reset)}))
    changed = changed_ads(project)
    if as_json:
        print_json({"ads": changed})
    elif not changed:
        typer.echo("Every ad is as the table has it.")
    else:
        rows = [
            (each["id"], ", ".join(flag for flag in ("added", "paused") if each[flag]), name, *cell.values())
            for each in changed
            for name, cell in each["columns"].items() or [("", {"value": "", "in_table": ""})]
        ]
        print_table("Ads that differ from the table", ("ad", "", "column", "served", "in the table"), rows)
