"""Copies the DAGs and the plugin into an Airflow home, with a description of the project for them to read."""

import json
from pathlib import Path
from typing import Any

from installcast.config import Settings
from installcast.tasks.dag_shape import graph_shape

DESCRIPTION = "installcast.json"


def deploy(settings: Settings, home: Path, python: Path) -> None:
    """Fill `home`'s dags and plugins folders. Tasks will run under the interpreter `python`."""
    description = json.dumps(describe(settings, python), indent=2).encode()
    for folder in ("dags", "plugins"):
        _write(home / folder / DESCRIPTION, description)
        shipped = _shipped(folder)
        # Deepest first, so that a running Airflow never parses a DAG before what it imports.
        for file in sorted(shipped.rglob("*"), key=lambda path: -len(path.parts)):
            if file.is_file() and "__pycache__" not in file.parts:
                _write(home / folder / file.relative_to(shipped), file.read_bytes())


def describe(settings: Settings, python: Path) -> dict[str, Any]:
    """All that the DAGs need in order to be parsed, so that parsing reads no settings and starts no process."""
    paths = {"config": str(settings.file), "python": str(python)}
    return {**paths, **graph_shape(settings), **settings.airflow.model_dump(), "hourly": settings.hourly.enabled}


def pools(settings: Settings) -> dict[str, dict[str, Any]]:
    """The pools that the DAGs use, in the form that `airflow pools import` reads."""
    sizes = {"data": (4, "Ingestion, checks and features"), "training": (2, "Discovery of crosses, and training")}
    return {
        f"{settings.airflow.prefix}_{name}": {"slots": slots, "description": purpose, "include_deferred": False}
        for name, (slots, purpose) in sizes.items()
    }


def _shipped(folder: str) -> Path:
    in_wheel = Path(__file__).parent / folder
    return in_wheel if in_wheel.is_dir() else Path(__file__).parents[3] / folder


def _write(file: Path, content: bytes) -> None:
    """Replace a file in one step, since Airflow may be reading it."""
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f"{file.name}.partial")
    partial.write_bytes(content)
    partial.replace(file)
