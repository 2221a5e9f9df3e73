"""What is stored of each candidate that has been through the gates, and of each day's monitoring."""

import re
from datetime import date
from typing import Any, Literal

from pydantic import BaseModel, Field, field_serializer

from installcast.config.release import Gates
from installcast.lake import Kind, Manifest, Params, Project
from installcast.metrics import Metrics
from installcast.model import Field as ModelField
from installcast.model.candidate import CANDIDATES, Candidate
from installcast.registry import Release, Target
from installcast.registry.n1_curve import N1Curve, N1Params
from installcast.schema.hashing import safe_name
from installcast.schema.roles import Task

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
    metrics: dict[str, Metrics] = Field(alias="figures")  # of `candidate`, and of what it was compared with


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
    candidate: Candidate = Field(alias="facts")
    n1: N1Curve | None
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


class GatesParams(Params, frozen=True):
    gates: Gates
    serving: N1Params
    intact: bool  # so that a failure on a damaged file ends once the file is restored
    production: dict[Task, str | None]  # the columns with the scores of the system that served the rows
    targets: dict[Task, Target]
    # What the candidate would replace.
    champion: Release | None = None
    target_changes: dict[Task, TargetChange] = Field({}, exclude_if=lambda changes: not changes)
    left_to_global: list[Task] = Field([], exclude_if=lambda tasks: not tasks)
    # What monitoring has found.
    shifts: dict[Task, date] = Field({}, exclude_if=lambda shifts: not shifts)  # the first day of each
    accepted_days: dict[Task, list[date]] = Field({}, exclude_if=lambda days: not days)
    new_campaigns: list[GateResult] = Field([], exclude_if=lambda results: not results)

    @field_serializer("champion")
    def _as_first_stored(self, champion: Release | None) -> dict[str, Any] | None:
        return champion.model_dump(mode="json", exclude_none=True) if champion else None


class MonitoringParams(Params, frozen=True):
    champions: list[str]  # their bundles
    gates: Gates
    max_auc_drop: int | float
    old_targets: list[tuple[str, Task]] = []  # by version: the models whose label the settings have changed since
    shifts: list[tuple[str, Task, date]] = []  # by vertical: days before these say nothing of how days now differ
    campaign_fields: list[ModelField] = []
    campaigns_accepted_through: date | None = None


class Monitoring(BaseModel, frozen=True):
    results: list[MonitoringResult]
    new_campaigns: list[GateResult] = []  # of all verticals' rows together
    served_scores: list[GateResult] = []  # these say nothing of the logs or the market, so they hold no promotion


GATES = Kind(
    "gates",
    GatesParams,
    ModelRecord,
    ("bundle", "evaluated"),
    key="version",
    added=(
        "production",
        "targets",
        "gates.max_new_campaign_bias",
        "serving.ad",
        "serving.bid_columns",
        "serving.has_bids",
    ),
)
MONITORING = Kind("monitoring", MonitoringParams, Monitoring, (), "forever", version=2)


def version_of(candidate: Manifest) -> str:
    vertical = safe_name(CANDIDATES.params(candidate).vertical)
    return f"{candidate.key}-{vertical}-{candidate.fingerprint[:8]}"


def model_record(project: Project, version: str) -> ModelRecord | None:
    manifest = project.lake.manifest(GATES.path(), version) if re.fullmatch(r"[a-z0-9_-]{1,100}", version) else None
    return GATES.result(manifest) if manifest else None


def model_records(project: Project, vertical: str | None = None, limit: int | None = None) -> list[ModelRecord]:
    """Newest day first. Only the records that are returned are read."""
    versions = project.lake.keys(GATES.path())
    if vertical is not None:
        versions = [version for version in versions if version.split("-")[-2] == safe_name(vertical)]
    versions.sort(key=lambda version: version.rsplit("-", 2)[0], reverse=True)
    return [record for version in versions[:limit] if (record := model_record(project, version))]


def monitoring_results(project: Project, last_days: int = 90) -> list[MonitoringResult]:
    """Oldest first, for the newest days that were monitored."""
    stored = (
        project.lake.manifest(MONITORING.path(), day) for day in project.lake.days(MONITORING.path())[-last_days:]
    )
    return [result for manifest in stored if manifest for result in MONITORING.result(manifest).results]
