"""What is stored of each candidate that has been through the gates, and of each day's monitoring."""

import re
from datetime import date
from typing import Any, Literal

from pydantic import BaseModel, Field

from installcast.lake import Manifest, Project
from installcast.registry import Release
from installcast.schema.days import day_key
from installcast.schema.hashing import safe_name
from installcast.schema.roles import Task

GATES_KIND, MONITORING_KIND = "gates", "monitoring"

Metrics = dict[str, float | None]  # as training.evaluate gives them


GateOutcome = Literal["passed", "failed", "insufficient"]


class GateResult(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    gate: str
    task: Task | None
    outcome: GateOutcome | Literal["measured"]  # with no limit, nothing can pass or fail
    value: float | None = Field(None, alias="figure")
    interval: tuple[float, float] | None = None
    limit: str
    reason: str
    blocking: bool = Field(True, alias="binding")  # otherwise a failure is reported, and rejects nothing

    def describe(self) -> str:
        subject = f"{self.task.upper()} {self.gate}" if self.task else self.gate
        return f"{subject}: {self.reason} (limit: {self.limit})"


class Lineage(BaseModel, frozen=True):
    days: list[str]  # whose examples were trained on
    inputs: dict[str, str]  # the digest of each set of examples, and of all that it was built from
    settings: dict[str, Any]
    pool_version: str | None
    fingerprint: str  # of the candidate


class TaskResult(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """One task at the gates."""

    outcome: GateOutcome
    days: list[str]
    corrected: bool  # whether any label was corrected for lag, for want of mature ones
    metrics: dict[str, Metrics] = Field(alias="figures")  # of `candidate`, and of `champion` and `production` if any


class TargetChange(BaseModel, frozen=True):
    """A task whose label is not that of the model which serves it."""

    bundle: str  # of that model, which may be the global champion's
    differences: str


class ModelRecord(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    version: str
    vertical: str
    recipe: str
    day: date
    outcome: GateOutcome
    reason: str
    gate_results: list[GateResult] = Field(alias="verdicts")
    task_results: dict[Task, TaskResult] = Field(alias="judged")
    facts: dict[str, Any]  # the candidate's
    n1: dict[str, Any] | None  # `share` and `curve`, as serving.measure_n1 gives them
    lineage: Lineage
    compared_with: Release | None
    target_changes: dict[Task, TargetChange] = {}  # with any, only a person promotes it
    left_to_global: list[Task] = []  # the champion's tasks for which the vertical now has too few examples
    accepted: bool  # it passed, or may serve provisionally; only then was it refitted
    release: Release

    def accepts(self, task: Task) -> bool:
        """Whether its release holds its own model of the task, and not the champion's or none."""
        origin = self.release.origins.get(task)
        return self.accepted and origin is not None and origin.version == self.version


class MonitoringResult(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """How one task's model of a champion did on one day that it was not trained on."""

    day: date
    vertical: str
    version: str
    task: Task
    metrics: Metrics = Field(alias="figures")
    gate_results: list[GateResult] = Field(alias="verdicts")


def version_of(candidate: Manifest) -> str:
    vertical = safe_name(candidate.settings["vertical"])
    return f"{candidate.key}-{vertical}-{candidate.fingerprint[:8]}"


def model_record(project: Project, version: str) -> ModelRecord | None:
    manifest = project.lake.manifest(GATES_KIND, version) if re.fullmatch(r"[a-z0-9_-]{1,100}", version) else None
    return ModelRecord.model_validate(manifest.facts) if manifest else None


def model_records(project: Project, vertical: str | None = None, limit: int | None = None) -> list[ModelRecord]:
    """Newest day first. Only the records that are returned are read."""
    versions = project.lake.keys(GATES_KIND)
    if vertical is not None:
        versions = [version for version in versions if version.split("-")[-2] == safe_name(vertical)]
    versions.sort(key=lambda version: version.rsplit("-", 2)[0], reverse=True)
    return [record for version in versions[:limit] if (record := model_record(project, version))]


def monitoring_results(project: Project, last_days: int = 90) -> list[MonitoringResult]:
    """Oldest first, for the newest days that were monitored."""
    days = project.lake.days(MONITORING_KIND)[-last_days:]
    stored = (project.lake.manifest(MONITORING_KIND, day_key(day)) for day in days)
    return [
        MonitoringResult.model_validate(result)
        for manifest in stored
        if manifest
        for result in manifest.facts["results"]
    ]
