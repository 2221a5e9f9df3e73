"""`up` and `deploy`."""

import json
import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from installcast.cli.common import Config, open_project
from installcast.schema.packages import require

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def up(config: Config, port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 8080) -> None:
    """Run Airflow on this machine, with the DAGs and the reports, until Ctrl-C."""
    require("airflow")
    from installcast.deployment.local import USER, LocalAirflow

    project = open_project(config)
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt_once)
    with suppress(KeyboardInterrupt), LocalAirflow(project, port) as airflow:
        airflow.start()
        typer.echo(f"Airflow:  {airflow.url}\nUser:     {USER}\nPassword: {airflow.password}")
        typer.echo(f"Trigger {project.settings.airflow.prefix}_ingest to go from logs to a champion. Ctrl-C stops.")
        airflow.supervise()


def _interrupt_once(*_signal: object) -> None:
    """A second Ctrl-C must not cut short the stopping of Airflow's processes."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def deploy(
    config: Config,
    home: Annotated[Path, typer.Argument(metavar="AIRFLOW_HOME", help="The folder that holds dags/ and plugins/.")],
    python: Annotated[
        Path | None, typer.Option(help="The interpreter that has installcast on the workers; by default this one.")
    ] = None,
) -> None:
    """Copy the DAGs and the report plugin into an existing Airflow."""
    from installcast.config import load_settings
    from installcast.deployment import files

    settings = load_settings(config)
    files.deploy(settings, home, (python or Path(sys.executable)).absolute())
    pools = home / "installcast_pools.json"
    pools.write_text(json.dumps(files.pools(settings), indent=2))
    typer.echo(f"Copied the DAGs to {home / 'dags'} and the plugin to {home / 'plugins'}. The first time:")
    typer.echo(f"  1. airflow pools import {shlex.quote(str(pools))}")
    typer.echo("  2. restart the API server, which loads the plugin")
    typer.echo(f"  3. unpause the {settings.airflow.prefix}_ DAGs")
