"""The overrides DAG's form, filled in for a day or an override. Airflow's own form cannot be filled from a link."""

from typing import Any

from installcast.lake import Project
from installcast.quality import day_quality, overrides
from installcast.reports.view import NoSuchPageError, View, day_in_route


def override(project: Project, key: str) -> View:
    """`key` is `accept/DAY`, `exclude/DAY`, `withdraw/NUMBER`, or `sent/RUN` once the form has started that run."""
    action, _, subject = key.partition("/")
    content: dict[str, Any] = {"action": action, "subject": subject}
    if action in ("accept", "exclude"):
        day, settings = day_in_route(subject), project.settings
        summary = day_quality(project, day)
        content |= {"day": day, "reasons": summary.reasons if summary else []}
        content["logs"] = list(dict.fromkeys((settings.main_name, *settings.sources)))
    elif action == "withdraw":
        content["entry"] = next((each for each in overrides(project) if str(each.number) == subject), None)
        if content["entry"] is None:
            raise NoSuchPageError(f"no override {subject[:100]!r} is in force")
    elif action != "sent":
        raise NoSuchPageError(f"there is no form {action[:100]!r}")
    return View("override", content)
