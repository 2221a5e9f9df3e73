"""`simulate`."""

from pathlib import Path
from typing import Annotated

import typer


def simulate(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to write the logs and their settings.")],
    days: Annotated[int, typer.Option(help="Running again with more days extends the folder.")] = 14,
    impressions_per_day: int = 20_000,
    seed: int = 0,
) -> None:
    """Write a simulated ad network's logs to try installcast on, and print the path of their settings."""
    from installcast.simulator import Scenario, write_logs

    typer.echo(write_logs(Scenario(seed=seed, days=days, impressions_per_day=impressions_per_day), folder))
