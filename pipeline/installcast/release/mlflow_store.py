"""Writing to MLflow: a run and a model version for each record, and aliases for what serves.

Every write can be repeated, also by two workers at once: MLflow has no conditional write, so each then removes all but
the first of what both made. No artifact is logged: bundles stay in the workspace, named by their folder within it, so
nothing in MLflow goes stale when the workspace moves.
"""

import json
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from installcast.lake import Project
from installcast.registry import ReleaseEntry, VerticalState
from installcast.release.records import ModelRecord
from installcast.schema.days import day_key
from installcast.schema.hashing import safe_name

_LONGEST_TEXT = 5000  # within what MLflow takes for a parameter and for a tag


class MlflowStore:
    def __init__(self, project: Project, folder: Path) -> None:
        self._name = project.settings.release.mlflow_name
        uri = project.settings.tracking_uri or _own_database(folder)
        if relative := re.fullmatch(r"sqlite:///([^/].*)", uri):
            uri = _sqlite(project.settings.resolve(relative[1]))
        self._client = MlflowClient(uri, uri)
        # A server chooses its own place for artifacts; a database would choose ./mlruns.
        artifacts = None if uri.startswith(("http", "databricks")) else (folder / "artifacts").as_uri()
        with _unless("RESOURCE_ALREADY_EXISTS"):
            self._client.create_experiment(self._name, artifacts)
        self._experiment = self._client.get_experiment_by_name(self._name).experiment_id

    def put_record(self, record: ModelRecord) -> None:
        client, model, run = self._client, self._model(record.vertical), self._run(record.version)
        tags = {
            "version": record.version,
            "outcome": record.outcome,
            "reason": record.reason[:_LONGEST_TEXT],
            "bundle": record.release.bundle,
        }
        now = int(time.time() * 1000)
        client.log_batch(
            run,
            metrics=[Metric(name, value, now, 0) for name, value in _metrics(record) if value is not None],
            params=[Param(name, _text(value)) for name, value in _parameters(record).items()],
            tags=[RunTag(name, value) for name, value in (tags | _gate_tags(record)).items()],
        )
        client.update_run(run, name=record.version)
        client.set_terminated(run)
        if numbers := self._numbers(model, record.version):
            for name, value in tags.items():
                client.set_model_version_tag(model, numbers[0], name, value)
        else:
            client.create_model_version(model, f"installcast://workspace/{record.release.bundle}", run, tags)
        for number in self._numbers(model, record.version)[1:]:
            with _unless("RESOURCE_DOES_NOT_EXIST"):
                client.delete_model_version(model, number)

    def put_release(self, entry: ReleaseEntry) -> None:
        model = self._model(entry.vertical)
        if entry.version and (numbers := self._numbers(model, entry.version)):
            note = f"{entry.time:%Y-%m-%d %H:%M} UTC, {entry.action} by {entry.actor}: {entry.reason}"
            self._client.set_model_version_tag(model, numbers[0], f"release.{entry.number}", note[:_LONGEST_TEXT])

    def put_state(self, vertical: str, state: VerticalState) -> None:
        client, model = self._client, self._model(vertical)
        wanted = {"champion": state.champion.version} if state.champion else {}
        for bucket, challenger in state.challengers.items():
            wanted["challenger" if bucket == "challenger" else f"challenger_{bucket}"] = challenger.release.version
        for alias in client.get_registered_model(model).aliases:
            if alias not in wanted and (alias == "champion" or alias.startswith("challenger")):
                client.delete_registered_model_alias(model, alias)
        for alias, version in wanted.items():
            if numbers := self._numbers(model, version):
                client.set_registered_model_alias(model, alias, numbers[0])
        client.set_registered_model_tag(model, "held", str(state.held).lower())

    def _model(self, vertical: str) -> str:
        name = f"{self._name}_{safe_name(vertical)}"
        with _unless("RESOURCE_ALREADY_EXISTS"):
            self._client.create_registered_model(name, {"vertical": vertical[:_LONGEST_TEXT]})
        return name

    def _run(self, version: str) -> str:
        def ids() -> list[str]:
            found = self._client.search_runs([self._experiment], f"tags.version = '{version}'")
            return [run for _, run in sorted((each.info.start_time, each.info.run_id) for each in found)]

        if not ids():
            self._client.create_run(self._experiment, tags={"version": version})
        first, *twins = ids()
        for twin in twins:
            self._client.delete_run(twin)
        return first

    def _numbers(self, model: str, version: str) -> list[str]:
        found = self._client.search_model_versions(f"name = '{model}' AND tags.version = '{version}'")
        return sorted((str(each.version) for each in found), key=int)


@contextmanager
def _unless(error_code: str) -> Iterator[None]:
    """Pass over the error which says that the work has been done."""
    try:
        yield
    except MlflowException as error:
        if error.error_code != error_code:
            raise


def _own_database(folder: Path) -> str:
    """Made under another name first, since a kill during MLflow's migrations leaves a file that it cannot open."""
    database = folder / "mlflow.db"
    if not database.exists():
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            MlflowClient(_sqlite(Path(staging) / database.name)).search_experiments()
            (Path(staging) / database.name).rename(database)
    return _sqlite(database)


def _sqlite(file: Path) -> str:
    return f"sqlite:///{quote(str(file))}"


def _parameters(record: ModelRecord) -> dict[str, Any]:
    """Only what the version fixes, since MLflow never changes a parameter."""
    lineage = record.lineage
    return {
        "vertical": record.vertical,
        "recipe": record.recipe,
        "day": day_key(record.day),
        "days": lineage.days,
        "pool_version": lineage.pool_version,
        "fingerprint": lineage.fingerprint,
        "fields": [field["name"] for field in lineage.settings["fields"]],
        "noisy": lineage.settings["noisy"],
        **{f"input.{name}": digest for name, digest in lineage.inputs.items()},
        **{f"training.{name}": value for name, value in lineage.settings["training"].items()},
        **{f"{task}.crosses": trained.crosses for task, trained in record.candidate.tasks.items()},
        **{
            f"{task}.{choice.part.replace(' ', '_')}": choice.summary
            for task, trained in record.candidate.tasks.items()
            for choice in trained.choices
        },
    }


def _metrics(record: ModelRecord) -> Iterator[tuple[str, float | None]]:
    yield "n1_share", record.release.n1_share
    for task, trained in record.candidate.tasks.items():
        yield f"{task}.weights", trained.weights
        yield f"{task}.rank", trained.rank
        for part, metrics in (("train", trained.train), ("step_1", trained.step_1), ("test", trained.test)):
            if not (trained.joint and part == "step_1"):
                yield from ((f"{task}.{part}.{name}", value) for name, value in metrics)
    for result in record.gate_results:
        yield _gate_name(result.task, result.gate), result.value


def _gate_tags(record: ModelRecord) -> dict[str, str]:
    return {_gate_name(result.task, result.gate): result.outcome for result in record.gate_results}


def _gate_name(task: str | None, gate: str) -> str:
    return f"{task}.gate.{gate}" if task else f"gate.{gate}"


def _text(value: object) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_TEXT]
