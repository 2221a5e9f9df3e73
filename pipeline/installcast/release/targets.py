"""What each task's label means. Models of different targets cannot be compared, and do not give the same bids."""

import re
from collections.abc import Iterable, Mapping, Sequence

from installcast.attribution import ATTRIBUTED
from installcast.config import Settings
from installcast.datasets import EXAMPLES
from installcast.ingest import FILES
from installcast.lake import ADMITTED, EVENTS, Lake, Manifest, Project
from installcast.registry import Origin, Target
from installcast.release.records import model_record
from installcast.schema.roles import STREAMS, Task

# Where outcomes stand in their example's row, the first of these that the log has is the label.
_LABEL_ROLES = {"clicks": ("clicked", "click_time"), "conversions": ("converted", "conversion_time")}


def target_of(settings: Settings, task: Task) -> Target:
    rules, outcomes = settings.attribution, STREAMS[task][1]
    holder = settings.log_of(outcomes) or outcomes
    log, clicks = settings.logs.named[holder], settings.logs.clicks
    logs_views = "completed" in settings.main_log.columns or (clicks is not None and "event" in clicks.columns)
    videos = (
        rules.video_formats if logs_views and settings.logs.impressions and settings.role_column("ad_format") else []
    )
    window = rules.window_days(outcomes)
    target = {
        "window in days": f"{window:g}",
        **_labels_in_log(outcomes, holder, log.columns, log.where),
        **_completed_views(videos, rules.completed_view_event),
    }
    if outcomes == "payments":
        target["value events"] = _listed(rules.value_events)
        target["value column"] = str(log.columns["value"]).casefold()
    if outcomes != "clicks":
        event = rules.conversion_event or "install"
        target["conversion event"] = event.lower() if holder == "conversions" and "event" in log.columns else ""
        target["media sources"] = _listed(rules.media_sources)
    return target


def target_change(project: Project, task: Task, origin: Origin) -> str | None:
    """How the settings' target differs from the one that a model was trained on."""
    before = origin.target or _recovered_target(project, task, origin)
    changes = [
        f"{name}: {before[name] or 'not set'}, now {value or 'not set'}"
        for name, value in target_of(project.settings, task).items()
        if before.get(name, value) != value
    ]
    return "; ".join(changes) or None


def _labels_in_log(
    outcomes: str, holder: str, columns: Mapping[str, object], where: Mapping[str, Sequence[str]]
) -> Target:
    """A filter on a log of outcomes chooses the labels. On the examples' log, it only chooses the rows."""
    label = next((str(columns[role]).casefold() for role in _LABEL_ROLES.get(outcomes, ()) if role in columns), "")
    kept = sorted(f"{column} in {', '.join(sorted(values))}" for column, values in where.items())
    return {
        "label column": label,
        f"filter on {outcomes}": " and ".join(kept) if holder == outcomes else "",
    }


def _completed_views(video_formats: Sequence[str], event: str) -> Target:
    return {"outcome of video ads": f"{event.lower()} for {_listed(video_formats)}" if video_formats else ""}


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted({name.lower() for name in names}))


def _recovered_target(project: Project, task: Task, origin: Origin) -> Target:
    """For a model stored without its target: from the manifests of the steps that made its labels."""
    lake, record, outcomes = project.lake, model_record(project, origin.version), STREAMS[task][1]
    examples = _input(lake, record.lineage.inputs, EXAMPLES.path(record.recipe, task)) if record else None
    if examples is None:
        return {}
    target = {"window in days": f"{EXAMPLES.params(examples).window_days:g}", "media sources": ""}
    if clicks := _input(lake, examples.inputs, ATTRIBUTED.path("clicks")):
        texts = _sql_texts(clicks.settings["rule"])  # the video formats and then the event
        target |= _completed_views(texts[:-1], "".join(texts[-1:]))
    step: Manifest | None = examples
    for kind in (ATTRIBUTED.path(outcomes), ADMITTED.path(outcomes), EVENTS.path(outcomes), FILES.path()):
        step = _input(lake, step.inputs, kind) if step else None
        if step and step.kind == ATTRIBUTED.path("conversions"):
            target["conversion event"] = "".join(_sql_texts(step.settings["rule"]["wanted"]))
    if step:
        holder = FILES.scope(step)
        target |= _labels_in_log(outcomes, holder, step.settings.get("columns", {}), step.settings.get("where", {}))
    return target


def _input(lake: Lake, inputs: Mapping[str, str], prefix: str) -> Manifest | None:
    """The last input whose name starts so, as it was when it was read."""
    name = max((name for name in inputs if name.startswith(f"{prefix}/")), default=None)
    if name is None:
        return None
    kind, _, key = name.rpartition("/")
    return next((manifest for manifest in lake.versions(kind, key) if manifest.digest == inputs[name]), None)


def _sql_texts(sql: str) -> list[str]:
    return [text.replace("''", "'") for text in re.findall(r"'((?:[^']|'')*)'", sql) if text]
