"""Getting from files to settings that work: `init` and `check`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from installcast.cli.common import Config, open_project, print_table
from installcast.cli.funnel import print_funnel
from installcast.schema.days import day_key

if TYPE_CHECKING:
    from installcast.lake import Project

Files = Annotated[
    list[Path], typer.Argument(metavar="PATH...", help="Logs and tables, or their folders.", show_default=False)
]


def init(files: Files) -> None:
    """Print settings proposed from the first rows of your files."""
    from installcast.ingest.proposal import propose_settings

    sys.stdout.buffer.write(propose_settings(files).encode())


def check(config: Config) -> None:
    """Try the settings on the first rows of each log and table, and match a day's conversions."""
    from installcast.ingest.preview import preview_sources
    from installcast.quality import require_expectations

    project = open_project(config)
    previews = preview_sources(project)
    require_expectations(project)
    print_table(
        "The first rows of each source's newest file",
        ("source", "files", "tried", "usable rows", "bad rows", "from (UTC)", "to (UTC)", "outcomes"),
        [
            (
                *(preview.source, preview.files, preview.tried, preview.usable, len(preview.bad_rows)),
                *(time and f"{time:%Y-%m-%d %H:%M}" for time in (preview.first_time, preview.last_time)),
                ", ".join(f"{rows:,} {label}" for label, rows in preview.outcomes.items()) or None,
            )
            for preview in previews
        ],
    )
    for preview in previews:
        for bad_row in preview.bad_rows[:3]:
            typer.echo(f"would be quarantined: {preview.tried}: {bad_row}")
    if project.settings.logs.conversions:
        _show_funnel(project)


def _show_funnel(project: "Project") -> None:
    from installcast.tasks.attribution_preview import MAX_MEGABYTES, preview_funnel

    if found := preview_funnel(project):
        print_funnel(found[0], day_key(found[1]))
    else:
        typer.echo(
            f"Conversions were not matched to clicks: none have come, or a day's files exceed {MAX_MEGABYTES} MB."
        )
