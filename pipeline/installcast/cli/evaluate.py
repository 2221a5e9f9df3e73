"""`evaluate`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from installcast.cli.common import AsJson, Config, open_project, print_json, print_table

_HEADINGS = ("scores", "rows", "positives", "AUC", "log loss", "constant", "bias")
_RATIO = "champion's loss over it"


def _column(meaning: str) -> Any:
    return typer.Option(metavar="COLUMN", help=meaning, show_default=False)


def evaluate(
    config: Config,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Rows in the main log's layout, with their outcomes.")],
    by: Annotated[list[str] | None, _column("Slice by it, or by `day`; by default the vertical. Repeatable.")] = None,
    pctr: Annotated[list[str] | None, _column("Other click scores to compare with. Repeatable.")] = None,
    pcvr: Annotated[list[str] | None, _column("Other install scores to compare with. Repeatable.")] = None,
    clicked: Annotated[str | None, _column("The click label, where the main log has none.")] = None,
    converted: Annotated[str | None, _column("The install label, where the main log has none.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the champions' AUC, log loss and calibration on a labelled file, beside any other scores."""
    project = open_project(config)
    from installcast.tasks.evaluate import evaluate

    labels = {role: column for role, column in (("clicked", clicked), ("converted", converted)) if column}
    found = evaluate(project, file, labels, {"ctr": pctr or [], "cvr": pcvr or []}, by or [])
    if as_json:
        print_json(found)
        return
    for task, figures in found["tasks"].items():
        headings = (*_HEADINGS, _RATIO) if figures["others"] else _HEADINGS
        print_table(f"{task.upper()}, with 95% intervals", headings, _rows(figures))
        bins = [(round(each["weight"]), each["predicted"], each["observed"]) for each in figures["calibration"]]
        print_table(f"Calibration of {task.upper()}", ("rows", "predicted", "observed"), bins)
        for column in dict.fromkeys(each["column"] for each in figures["slices"]):
            slices = (each for each in figures["slices"] if each["column"] == column)
            rows = [(each["value"], *row) for each in slices for row in _rows(each)]
            print_table(f"{task.upper()} by {column}", (column, *headings), rows)
    for note in found["notes"]:
        typer.echo(note)


def _rows(figures: dict[str, Any]) -> Iterator[tuple[object, ...]]:
    for name, own in [("champion", figures), *figures["others"].items()]:
        accuracy = _bounded(own, "auc", 3), _bounded(own, "log_loss", 4), f"{own['constant_log_loss']:.4f}"
        ratio = [_bounded(own, "log_loss_ratio", 3)] if figures["others"] else []
        yield name, own["rows"], own["positives"], *accuracy, _bounded(own, "bias", 2), *ratio


def _bounded(figures: dict[str, Any], name: str, digits: int) -> str | None:
    if figures.get(name) is None:
        return None
    low, high = ("?" if bound is None else f"{bound:.{digits}f}" for bound in figures[f"{name}_interval"])
    return f"{figures[name]:.{digits}f} ({low} to {high})"
