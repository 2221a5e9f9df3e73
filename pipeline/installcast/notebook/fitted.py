"""What a fitted `ResponseModel` holds, and its folder: a workspace with one champion, which the commands can serve."""

import tempfile
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from installcast.config import Settings, load_settings
from installcast.lake import Output, Project
from installcast.lake.journal import read_document
from installcast.metrics import Metrics
from installcast.model import Bundle, Model, load_bundle, save_bundle
from installcast.model.candidate import Choice
from installcast.registry import Origin, Release, ReleaseLog
from installcast.schema.days import day_key
from installcast.schema.errors import InputError
from installcast.schema.hashing import fingerprint
from installcast.schema.roles import GLOBAL, Task
from installcast.schema.split import Split

SETTINGS_FILE = "installcast.yaml"
_SAVED, _ESTIMATOR = "saved_models", "estimator.json"
_SECTIONS = {"logs", "features", "training", "crosses"}


class Summary(BaseModel, frozen=True):
    rows: int
    positives: int
    split: Split | None
    held_out: Metrics | None  # of the model before its refit, on rows that it neither learnt from nor was tuned on
    choices: list[Choice]
    spreads: dict[str, float] = {}  # the standard deviation of each part of the log odds


@dataclass(frozen=True)
class Fitted:
    settings: Settings
    task: Task
    day: date
    model: Model
    summary: Summary | None


class Estimator(BaseModel, frozen=True):
    """What is saved beside the bundle."""

    params: dict[str, Any]
    classes: list[Any]
    columns: list[str]
    named: bool  # the columns' names are the user's, and not made up for an array
    settings: dict[str, Any]
    summary: Summary | None


def save(fitted: Fitted, estimator: Estimator, folder: Path) -> None:
    """Saving again makes a new champion, which a running ranker takes up."""
    if fitted.model.lookups:
        raise InputError(
            "this model reads its workspace's tables, so it cannot be saved alone; use `installcast export`"
        )
    if folder.exists() and not (folder / _SAVED).is_dir() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: name a new or empty folder, or one that holds a saved model")
    (folder / _SAVED).mkdir(parents=True, exist_ok=True)
    _write_settings(estimator.settings, folder / SETTINGS_FILE)
    lake = Project.open(folder / SETTINGS_FILE).lake
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        save_bundle(Bundle(GLOBAL, None, {fitted.task: fitted.model}), Output(Path(scratch), ""))
        written = Path(scratch, "bundle")
        (written / _ESTIMATOR).write_text(estimator.model_dump_json(indent=1))
        digest = fingerprint([(written / name).read_text() for name in ("bundle.json", _ESTIMATOR)])
        version = f"{day_key(fitted.day)}-{GLOBAL}-{digest[:8]}"
        for file in written.iterdir():
            lake.storage.create(f"{_SAVED}/{version}/{file.name}", file.read_bytes())
    origin = Origin(version=version, day=fitted.day, split_seed=0, auc_floor=0.5, provisional=True)
    bundles = dict.fromkeys(("bundle", "evaluated"), f"{_SAVED}/{version}")
    release = Release(
        vertical=GLOBAL, version=version, day=fitted.day, provisional=True, origins={fitted.task: origin}, **bundles
    )
    ReleaseLog(lake).change(
        GLOBAL,
        lambda state: state.with_champion(release),
        action="promote",
        version=version,
        actor="ResponseModel",
        reason="saved from Python, without gates",
    )


def saved_sections(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(mode="json", include=_SECTIONS, exclude_unset=True)


def _write_settings(sections: dict[str, Any], file: Path) -> None:
    """What a person has added, such as `serving`, stays."""
    before = load_settings(file).model_dump(mode="json", exclude_unset=True) if file.exists() else {}
    if (after := {"workspace": "."} | before | sections) != before:
        draft = file.with_suffix(".draft")
        draft.write_text(yaml.safe_dump(after, sort_keys=False, default_flow_style=None))
        draft.replace(file)


def load(folder: Path) -> tuple[Fitted, Estimator]:
    if not (folder / _SAVED).is_dir():
        raise InputError(f"{folder}: no model was saved here; for a pipeline's, use Workspace(CONFIG).champion()")
    lake = Project.open(folder / SETTINGS_FILE).lake
    if (release := ReleaseLog(lake).state(GLOBAL).champion) is None:
        raise InputError(f"{folder}: saving the model did not finish; save it again")
    estimator = read_document(lake.storage, f"{release.bundle}/{_ESTIMATOR}", Estimator)
    ((task, model),) = load_bundle(lake, release.bundle).models.items()
    return Fitted(Settings.model_validate(estimator.settings), task, release.day, model, estimator.summary), estimator
