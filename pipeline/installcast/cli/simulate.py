"""`simulate`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer


def simulate(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to write the logs and their settings.")],
    days: Annotated[int, typer.Option(help="Running again with more days extends the folder.")] = 14,
    impressions_per_day: int = 20_000,
    seed: int = 0,
    feed: Annotated[
        Literal["clean", "vendor"],
        typer.Option(help="Clean daily files, or hourly Parquet and an attribution provider's export."),
    ] = "clean",
    drift: Annotated[
        bool, typer.Option("--drift", help="Campaigns start, tire and end, rates move, and apps differ in install lag.")
    ] = False,
    revenue: Annotated[
        bool,
        typer.Option(
            "--revenue", help="Purchases have amounts, pages have three slots, and some installs come as counts."
        ),
    ] = False,
) -> None:
    """Write a simulated ad network's logs to try installcast on, and print the path of their settings."""
    from installcast.simulator import Scenario, VendorFeed, write_logs

    scenario = Scenario(seed=seed, days=days, impressions_per_day=impressions_per_day, drift=drift)
    if revenue:
        scenario = replace(scenario, revenue=True, slots=3, unmatched_cvr=0.5)
    typer.echo(write_logs(scenario, folder, vendor=VendorFeed() if feed == "vendor" else None))
