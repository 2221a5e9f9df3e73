"""The champions' accuracy on a labelled file, overall and by slice, beside other scores of the same rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from installcast import metrics
from installcast.attribution import table_lookups
from installcast.attribution.lookups import source_columns
from installcast.datasets import define_model_rows
from installcast.ingest import read_rows
from installcast.ingest.values import is_empty
from installcast.lake import Project
from installcast.lake.engine import DuckDB
from installcast.metrics import Interval, Metrics
from installcast.model.encoding import split_dictionary
from installcast.registry import ReleaseLog
from installcast.schema.columns import BUILT_IN_FIELDS, sql_text, stored_name
from installcast.schema.days import SECONDS_PER_DAY, day_key
from installcast.schema.errors import InputError, suggest
from installcast.schema.roles import STREAMS, Task
from installcast.tasks.predict import fields_of, score_rows, serving_champions

MOST_SLICES = 20  # of one column; those with most rows
_SHARED_ID_SHARE = 0.05  # an id on more of the rows is a placeholder, as in training

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class _Rows:
    labels: Floats
    scores: Floats
    users: NDArray[np.int64]
    others: Mapping[str, Floats]  # NaN where a row has none

    def take(self, rows: NDArray[np.bool_]) -> "_Rows":
        others = {name: scores[rows] for name, scores in self.others.items()}
        return _Rows(self.labels[rows], self.scores[rows], self.users[rows], others)


def evaluate(
    project: Project,
    file: Path,
    labels: Mapping[str, str],
    others: Mapping[Task, Sequence[str]],
    slices: Sequence[str] = (),
) -> dict[str, Any]:
    """`labels` names, by role, the outcomes' columns that the main log's settings lack."""
    champions, settings = serving_champions(project), project.settings
    with project.duckdb() as engine:
        asked = [*slices, *(name for names in others.values() for name in names)]
        outcomes = read_rows(project, engine, file, "given", fields_of(champions), labels, asked)
        scores = score_rows(project, engine, champions, file)
        define_model_rows(project, engine, "given", table_lookups(project), "described")
        columns = _Columns(project, engine, file)
        tasks = _tasks(project, outcomes, columns.of_role("ad_format"))
        if not (tasks := {task: sql for task, sql in tasks.items() if f"p{task}" in scores}):
            advice = "name a column of 1s and 0s with --clicked or --converted"
            raise InputError(f"{file}: it has no outcome that a champion predicts; {advice}")
        by = {name: columns.text(name) for name in slices or columns.of_role("vertical")}
        result: dict[str, Any] = {"tasks": {}, "notes": _notes(project, engine)}
        for task, (is_example, is_positive) in tasks.items():
            named = others.get(task) or columns.of_role(f"production_p{task}")
            compared = {name: columns.probabilities(name) for name in named}
            empty = (name for name, own in compared.items() if np.isnan(own).all())
            result["notes"] += [f"{name!r} is empty in every row, so it is not compared." for name in empty]
            rows = _Rows(columns.of(f"({is_positive})::DOUBLE"), scores[f"p{task}"], columns.users(), compared)
            if (chosen := columns.of(f"wanted AND {is_example}")).any():
                sliced = [each for name, cells in by.items() for each in _slices(name, cells, rows, chosen)]
                result["tasks"][task] = _overall(rows.take(chosen)) | {"slices": sliced}
    if not result["tasks"]:
        raise InputError(f"{file}: it has no row of {settings.main_name} to evaluate on")
    return result


def _tasks(project: Project, outcomes: Sequence[str], ad_format: Sequence[str]) -> dict[Task, tuple[str, str]]:
    """SQL for whether a row is an example of each task, and whether it is a positive one."""
    rules, happened = project.settings.attribution, {}
    for label in outcomes:
        seconds = rules.window_days(STREAMS["cvr" if label == "converted" else "ctr"][1]) * SECONDS_PER_DAY
        happened[label] = f"coalesce(has_{label} AND epoch({label}_at) - epoch(event_time) <= {seconds}, FALSE)"
    clicks = [happened[label] for label in ("clicked", "completed") if label in happened]
    clicked = f"({' OR '.join(clicks)})" if clicks else None
    if len(clicks) == 2 and ad_format and rules.video_formats:
        videos = ", ".join(sql_text(name.lower()) for name in rules.video_formats)
        clicked = f"(CASE WHEN lower({stored_name(ad_format[0])}) IN ({videos}) THEN {clicks[1]} ELSE {clicks[0]} END)"
    tasks: dict[Task, tuple[str, str]] = {"ctr": ("TRUE", clicked)} if clicked else {}
    if "converted" in happened:  # with no column of clicks, the rows are clicks
        tasks["cvr"] = (clicked or "TRUE", happened["converted"])
    return tasks


class _Columns:
    """Of the view `described`, in the file's order."""

    def __init__(self, project: Project, engine: DuckDB, file: Path) -> None:
        self._project, self._engine, self._file, self._present = project, engine, file, engine.columns("described")

    def of(self, sql: str) -> NDArray[Any]:
        return np.asarray(self._cells(sql).to_numpy())

    def of_role(self, role: str) -> list[str]:
        holders = (self._project.settings.main_log, *self._project.settings.tables.named.values())
        return [name for source in holders for name in source.headers(role) if stored_name(name) in self._present][:1]

    def text(self, name: str) -> pa.ChunkedArray:
        return self._cells(self._sql(name))

    def probabilities(self, name: str) -> Floats:
        column = self._sql(name)
        numbers = self.of(f"coalesce(TRY_CAST(replace({column}, ',', '.') AS DOUBLE), 'NaN')")
        filled, cause = ~self.of(is_empty(column)), f"{self._file}: {name!r} does not hold probabilities from 0 to 1"
        if len(wrong := np.flatnonzero(filled & ~((numbers >= 0) & (numbers <= 1)))):
            raise InputError(f"{cause}: row {wrong[0] + 1:,} has {self.text(name)[wrong[0]].as_py()[:60]!r}")
        return numbers

    def users(self) -> NDArray[np.int64]:
        """A row with no real user is a user of its own."""
        users = self.of("coalesce(user_key, -row_number)")
        _, positions, counts = np.unique(users, return_inverse=True, return_counts=True)
        shared = (counts[positions] > _SHARED_ID_SHARE * len(users)) & (len(users) >= 1000)
        return np.where(shared, -1 - np.arange(len(users)), users)

    def _sql(self, name: str) -> str:
        settings = self._project.settings
        timed = {"day": "CAST(CAST(event_time AS DATE) AS VARCHAR)"} | {name: name for name in BUILT_IN_FIELDS}
        timed = timed if settings.main_log.dated else {}
        if stored_name(name) in self._present or name in timed:
            return stored_name(name) if stored_name(name) in self._present else timed[name]
        logged = {
            key: each for source in settings.sources for key, each in source_columns(self._project, source).items()
        }
        known = [logged.get(column, column[2:]) for column in self._present if column.startswith("c_")]
        raise InputError(f"{self._file}: no column {name!r}; {suggest(name, [*known, *timed])}")

    def _cells(self, sql: str) -> pa.ChunkedArray:
        return self._engine.query(f"SELECT {sql} AS cell FROM described ORDER BY row_number")["cell"]


def _notes(project: Project, engine: DuckDB) -> list[str]:
    if not project.settings.main_log.dated:
        return ["The log has no times, so make sure that the champions did not learn from these rows."]
    last = max(release.day for release in ReleaseLog(project.lake).champions().values())
    old = engine.rows(f"SELECT count(*) AS total FROM given WHERE wanted AND event_time::DATE <= DATE '{last}'")
    note = f"rows are from {day_key(last)} or earlier. If the champions learnt from them, their figures are too good."
    return [f"{old[0]['total']:,} {note}"] if old[0]["total"] else []


def _slices(column: str, cells: pa.ChunkedArray, rows: _Rows, chosen: NDArray[np.bool_]) -> list[dict[str, Any]]:
    codes, values = split_dictionary(cells)
    counts = np.bincount(codes[chosen], minlength=len(values))
    largest = [code for code in np.argsort(-counts, kind="stable")[:MOST_SLICES] if counts[code]]
    return [
        {"column": column, "value": values[code].as_py(), **_compared(rows.take(chosen & (codes == code)))}
        for code in largest
    ]


def _overall(rows: _Rows) -> dict[str, Any]:
    result: dict[str, Any] = _compared(rows) | {"calibration": _calibration(rows.labels, rows.scores)}
    for name, other in result["others"].items():
        known = ~np.isnan(rows.others[name])
        other["calibration"] = _calibration(rows.labels[known], rows.others[name][known])
    return result


def _calibration(labels: Floats, scores: Floats) -> list[dict[str, float]]:
    return [each.model_dump() for each in metrics.calibration(labels, scores)]


def _compared(rows: _Rows) -> dict[str, Any]:
    others = {}
    for name, scores in rows.others.items():
        if len((own := rows.take(~np.isnan(scores))).labels):
            ours, theirs = (metrics.row_losses(own.labels, each) for each in (own.scores, own.others[name]))
            ratio = metrics.ratio_interval(ours, theirs, own.users)
            paired = {"log_loss_ratio": _finite(ratio.estimate), "log_loss_ratio_interval": _bounds(ratio)}
            others[name] = _figures(replace(own, scores=own.others[name])) | paired
    return _figures(rows) | {"others": others}


def _figures(rows: _Rows) -> dict[str, Any]:
    labels, scores, ones = rows.labels, rows.scores, np.ones(len(rows.labels))
    figures = Metrics.of(labels, scores, ones).model_dump()
    intervals = {
        "auc": metrics.auc_interval(labels, scores, rows.users),
        "log_loss": metrics.ratio_interval(metrics.row_losses(labels, scores), ones, rows.users),
        "bias": metrics.ratio_interval(scores, labels, rows.users),
    }
    return figures | {f"{name}_interval": _bounds(interval) for name, interval in intervals.items()}


def _bounds(interval: Interval) -> list[float | None]:
    return [_finite(interval.low), _finite(interval.high)]


def _finite(value: float) -> float | None:
    return value if np.isfinite(value) else None
