"""`export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from installcast.cli.common import Config, open_project

_FORMATS = "1 has tables alone; 2 also factors, lists and longer crosses; onnx is one model that has every term."


class Format(StrEnum):
    TABLES = "1"
    EVERY_TERM = "2"
    ONNX = "onnx"


def export(
    config: Config,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to make.")] = Path("export"),
    export_format: Annotated[Format, typer.Option("--format", help=_FORMATS)] = Format.TABLES,
) -> None:
    """Write the champions and their feature tables for your own ad server, as plain tables or as ONNX."""
    project = open_project(config)
    from installcast.serving.export import export, export_onnx

    if export_format == Format.ONNX:
        written = export_onnx(project, output)
        inputs, outputs = ", ".join(written["inputs"]), ", ".join(written["outputs"])
        typer.echo(f"Wrote {output / 'model.onnx'}, from {inputs} to {outputs}", err=True)
        return
    models = export(project, output, int(export_format))["models"]
    typer.echo(f"Wrote {len(models)} model{'s' * (len(models) != 1)} to {output}", err=True)
    if simpler := [f"{model['vertical']} {model['task'].upper()}" for model in models if model["tables_only"]]:
        typer.echo(
            f"Format 1 cannot hold every term of: {', '.join(simpler)}. Each was written as fitted without factors,"
            " lists and crosses of three fields, so its scores differ from the ranker's. --format 2 writes every term.",
            err=True,
        )
