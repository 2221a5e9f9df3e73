"""Getting from files to settings that work: `init` and `check`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from installcast.cli.common import Config, open_project, print_table

Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Logs and tables.", show_default=False)]


def init(files: Files) -> None:
    """Print settings proposed from the first rows of your files."""
    from installcast.ingest.proposal import propose_settings

    sys.stdout.buffer.write(propose_settings(files).encode())


def check(config: Config) -> None:
    """Try the settings on the first rows of each log and table, without training."""
    from installcast.ingest.trial import try_sources
    from installcast.quality import require_expectations

    project = open_project(config)
    trials = try_sources(project)
    require_expectations(project.settings)
    print_table(
        "The first rows of each source's newest file",
        ("source", "files", "tried", "usable rows", "bad rows", "from (UTC)", "to (UTC)", "outcomes"),
        [
            (
                *(trial.source, trial.files, trial.tried, trial.usable, len(trial.bad_rows)),
                *(time and f"{time:%Y-%m-%d %H:%M}" for time in (trial.first_time, trial.last_time)),
                ", ".join(f"{rows:,} {label}" for label, rows in trial.outcomes.items()) or None,
            )
            for trial in trials
        ],
    )
    for trial in trials:
        for bad_row in trial.bad_rows[:3]:
            typer.echo(f"would be quarantined: {trial.tried}: {bad_row}")
