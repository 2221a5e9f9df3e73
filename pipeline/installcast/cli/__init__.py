"""The `installcast` command."""

import logging
import sys

import typer

from installcast.cli import (
    airflow,
    crosses,
    evaluate,
    experiments,
    export,
    forget,
    hourly,
    init,
    pipeline,
    quality,
    release,
    report,
    schema,
    serving,
    simulate,
)
from installcast.schema.errors import OUT_OF_MEMORY, InputError, InstallcastError, disk_is_full
from installcast.schema.packages import naming_missing_packages
from installcast.schema.processes import tune_interpreter

# Plain help, since loading and drawing rich's takes longer than all the rest.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(init.init)
app.command()(init.check)
app.command()(schema.schema)
app.command()(pipeline.run)
app.command()(pipeline.backfill)
app.command()(hourly.update)
app.command()(pipeline.predict)
app.command()(evaluate.evaluate)
app.command()(pipeline.status)
app.command()(pipeline.clean)
app.command()(forget.forget)
app.command()(crosses.crosses)
app.command()(release.models)
app.command()(release.promote)
app.command()(release.reject)
app.command()(release.rollback)
app.command()(release.resume)
app.command()(release.backtest)
app.command()(experiments.experiments)
app.command()(airflow.up)
app.command()(airflow.deploy)
app.command()(quality.quality)
app.command()(quality.accept)
app.command()(quality.exclude)
app.command()(quality.withdraw)
app.command()(report.report)
app.command()(serving.serve)
app.command()(serving.ads)
app.command()(export.export)
app.command()(simulate.simulate)
for command in app.registered_commands:
    # The whole first sentence, which would otherwise be cut at the terminal's edge.
    command.short_help = (command.callback.__doc__ or "").partition(". ")[0].removesuffix(".") + "."


@app.callback()
def _about() -> None:
    """Turn an ad network's logs into click and install models, and rank ads with them."""


def main() -> None:
    tune_interpreter()
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("installcast")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with naming_missing_packages():
            app()
    except Exception as error:
        if disk_is_full(error):
            advice = "nothing stored was harmed, so make room (`installcast clean` may help) and run this again"
            typer.echo(f"error: the disk is full; {advice}. {str(error).splitlines()[0]}", err=True)
        elif isinstance(error, MemoryError):
            typer.echo(f"error: {OUT_OF_MEMORY}", err=True)
        elif isinstance(error, InstallcastError | OSError):
            typer.echo(f"error: {error}", err=True)
        else:
            raise
        sys.exit(2 if isinstance(error, InputError) else 1)
