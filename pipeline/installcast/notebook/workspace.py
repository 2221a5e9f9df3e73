"""What the pipeline has stored, as frames and models."""

from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from installcast.attribution import event_view
from installcast.attribution.lookups import source_columns
from installcast.config import load_settings, with_recipe
from installcast.datasets import EXAMPLES, GATE, define_model_rows, load_examples
from installcast.experiments import latest_analysis
from installcast.lake import Manifest, Project
from installcast.model import Model, load_bundle
from installcast.notebook.fitted import Fitted, Summary
from installcast.notebook.frames import temporary_engine
from installcast.notebook.response_model import ResponseModel
from installcast.quality import checked_days, day_quality, day_results
from installcast.registry import Release, ReleaseLog
from installcast.registry.updates import served_bundle
from installcast.release import model_record, model_records
from installcast.release.manual import named_record
from installcast.release.overview import overview
from installcast.release.scoring import events_of, judged_days
from installcast.schema.columns import BUILT_IN_FIELDS, stored_name
from installcast.schema.days import day_key, parse_day
from installcast.schema.errors import InputError, NotReadyError, suggest
from installcast.schema.roles import GLOBAL, Task

_SPLITS = ["train", "tune", "gate", "unused"]
_FIGURES = ["rows", "positives", "auc", "log_loss", "constant_log_loss", "bias"]
_RESULT = ["check", "column", "severity", "passed", "observed", "expected", "low", "high", "message"]
_LIFT = ["metric", "lift", "low", "high", "decides"]
_ALL = 2**31


class Workspace:
    """Reads what `installcast run` or the DAGs have stored for a settings file. It changes nothing.

    `task` is "ctr" or "cvr", and by default the first of those that the logs give.
    """

    def __init__(self, config: str | Path) -> None:
        settings = load_settings(config)
        if "://" not in settings.workspace and not settings.resolve(settings.workspace).is_dir():
            raise NotReadyError(f"nothing is stored yet; `installcast run {settings.file}` fills the workspace")
        self._project = Project.open(config)

    def __repr__(self) -> str:
        return f"Workspace({str(self._project.settings.file)!r})"

    def examples(self, task: str | None = None, vertical: str = GLOBAL) -> pd.DataFrame:
        """The newest window's examples: the log's own columns and the features, with `label`, `weight` and `split`.

        The gates judged the newest candidate on the rows whose `split` is "gate", by `corrected_label` and `weight`.
        """
        project, chosen = self._project, self._task(task)
        stored = project.lake.as_of(EXAMPLES.path(project.recipe, chosen))
        if stored is None:
            raise NotReadyError(f"there are no examples yet; `installcast run {project.settings.file}` makes them")
        if vertical not in (verticals := EXAMPLES.result(stored).verticals):
            raise InputError(f"vertical {vertical!r} has no examples; {suggest(vertical, verticals)}")
        examples = load_examples(project.lake, stored, vertical, project.settings.training.wanted_split)
        if not len(examples):
            raise NotReadyError(f"no example of {chosen.upper()} is old enough to have a label")
        unused = (examples.part == GATE) & ~judged_days(examples, stored, project.settings.release.gates.days)
        added: dict[str, Any] = {
            "label": (examples.labels > 0).astype(np.int8),
            "corrected_label": examples.labels,
            "weight": examples.weights,
            "split": pd.Categorical.from_codes(examples.part + unused, pd.Index(_SPLITS)),
        }
        rows = self._own_columns(stored, chosen, examples.rows["row_key"])
        return rows.rename(columns={name: f"{name}_in_log" for name in added}).assign(**added)

    def champion(self, task: str | None = None, vertical: str = GLOBAL) -> ResponseModel:
        """The model that serves the vertical now, with its hourly corrections. It has learnt from the gate rows."""
        chosen, log = self._task(task), ReleaseLog(self._project.lake)
        if (release := log.serving(vertical).get(chosen)) is None:
            raise NotReadyError(f"no {chosen.upper()} champion serves {vertical!r}")
        model = served_bundle(self._project.lake, log.state(release.vertical)).models[chosen]
        return self._estimator(release, release.origins[chosen].version, model, chosen)

    def model(self, version: str, task: str | None = None, *, refitted: bool = True) -> ResponseModel:
        """One of `releases`. Unless `refitted`, it is as the gates saw it, and has not learnt from their rows."""
        record, chosen = named_record(self._project, version), self._task(task)
        if chosen not in record.candidate.tasks:
            raise InputError(f"{version} has no {chosen.upper()} model of its own")
        release, folder = record.release, record.candidate.bundle  # a model that was not accepted has no refit
        if record.accepts(chosen):
            folder = release.bundle if refitted else release.evaluated
        model = load_bundle(self._project.lake, folder).models[chosen]
        if not refitted:  # the gates read each row's own value of a field for training alone
            model = replace(model, fields=tuple(each.model_copy(update={"served_at": None}) for each in model.fields))
        return self._estimator(release, version, model, chosen)

    def releases(self) -> pd.DataFrame:
        """Each model that has been through the gates, newest first, with its `state` and its figures there."""
        states = {each["version"]: each["state"] for each in overview(self._project, None, _ALL)["models"]}
        rows = [
            record.model_dump(include={"version", "day", "vertical", "recipe", "reason"})
            | {"task": task, "outcome": result.outcome}
            | {"state": "left out" if record.accepted and not record.accepts(task) else states.get(record.version)}
            | dict(result.metrics["candidate"])
            for record in model_records(self._project)
            for task, result in record.task_results.items()
        ]
        names = ["version", "day", "vertical", "recipe", "task", "state", "outcome", *_FIGURES, "reason"]
        return pd.DataFrame(rows, columns=names)

    def quality(self, day: date | str | None = None) -> pd.DataFrame:
        """Each day's state, or for one day each check's result."""
        project = self._project
        if day is None:
            days = filter(None, (day_quality(project, each) for each in checked_days(project)))
            return pd.DataFrame(map(dict, days), columns=["day", "state", "checks", "warnings", "reasons"])
        day = parse_day(day if isinstance(day, str) else day.isoformat()[:10])
        if not (reports := day_results(project, day)):
            raise InputError(f"{day_key(day)} has not been checked; quality() lists the days that have")
        rows = [dict(result) | {"source": report.name} for report in reports for result in report.results]
        return pd.DataFrame(rows, columns=["source", *_RESULT])

    def experiments(self) -> pd.DataFrame:
        """The newest analysis: each bucket's lifts over the control. With no `vertical`, a row is of them all."""
        analysis, named = latest_analysis(self._project), ["bucket", "vertical", "first_day", "last_day"]
        rows = [dict(each) | dict(lift) for each in (analysis.comparisons if analysis else ()) for lift in each.lifts]
        return pd.DataFrame(rows, columns=[*named, *_LIFT, "verdict", "reason"])

    def _task(self, task: str | None) -> Task:
        tasks = self._project.settings.rate_tasks
        if task is not None and task not in tasks:
            raise InputError(f"task: these logs give {' and '.join(map(repr, tasks))}, not {task!r}")
        return task or tasks[0]

    def _estimator(self, release: Release, version: str, model: Model, task: Task) -> ResponseModel:
        record, summary = model_record(self._project, version), None
        if record and (trained := record.candidate.tasks.get(task)):
            summary = Summary.model_validate(dict(trained) | {"held_out": trained.test})
        settings = self._project.settings
        settings = with_recipe(settings, release.recipe) if release.recipe in settings.recipes else settings
        return ResponseModel._of_release(Fitted(settings, task, release.day, model, summary))

    def _own_columns(self, stored: Manifest, task: Task, keys: pa.ChunkedArray) -> pd.DataFrame:
        """Stored examples have only what the model reads, so the rest comes from their events."""
        project, settings, params = self._project, self._project.settings, EXAMPLES.params(stored)
        log, events = settings.main_log, events_of(project.lake, task, stored)
        own = source_columns(project, settings.main_name)
        headers = {
            column: name for table in settings.tables.named for column, name in source_columns(project, table).items()
        }
        roles = {"example_id": "impression_id" if settings.logs.impressions else "click_id"}
        roles |= (
            {"serve_time": "serve_time", "event_time": "time"}
            if "serve_time" in log.columns
            else {"serve_time": "time"}
        )
        names = {column: name for column, role in roles.items() for name in log.headers(role)}
        with temporary_engine(settings) as engine:
            event_view(project, engine, "parents", events, params.own_columns)
            names |= {column: own[column] for column in engine.columns("parents") if column in own}
            if "user" in log.columns and log.column("user") not in names:
                names["user_id"] = log.headers("user")[0]
            derived = (column for column in params.columns if column in BUILT_IN_FIELDS or column.startswith("s_"))
            names |= {column: headers[column] for column in params.columns if column in headers and column not in names}
            names |= {column: column for column in derived}
            engine.load("wanted", pa.table({"row_key": keys, "place": np.arange(len(keys))}))
            engine.define("chosen", "SELECT * FROM parents JOIN wanted USING (row_key)")
            define_model_rows(project, engine, "chosen", params.lookups, "featured")
            table = engine.query(f"SELECT {', '.join(names)} FROM featured ORDER BY place")
        if table.num_rows != len(keys):
            raise NotReadyError(f"the logs have changed since the examples were made; run {settings.file} again")
        rows: pd.DataFrame = table.rename_columns(list(names.values())).to_pandas()
        numeric = {stored_name(name) for name in settings.features.numeric}
        return rows.assign(**{name: pd.to_numeric(rows[name]) for column, name in names.items() if column in numeric})
