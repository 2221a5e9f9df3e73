"""One thing that needs attention."""

import re
import shlex
from collections.abc import Callable, Sequence
from typing import Literal, Self

from pydantic import BaseModel

from installcast.lake import Project


class Finding(BaseModel, frozen=True):
    level: Literal["error", "warning"]  # with an error, the models are not following the logs or cannot serve
    title: str  # the same for all findings of a kind
    subject: str
    detail: str
    action: str
    page: str | None = None  # the report that says more

    def with_config(self, project: Project) -> Self:
        return self.model_copy(
            update={name: with_config(getattr(self, name), project) for name in ("detail", "action")}
        )


def overall_state(findings: Sequence[Finding]) -> Literal["ok", "warning", "error"]:
    return "error" if any(each.level == "error" for each in findings) else "warning" if findings else "ok"


def with_config(text: str, project: Project, escape: Callable[[str], str] = str) -> str:
    """Make the commands in a text ready to run. Stored texts say CONFIG, since a project may move."""
    file = str(escape(shlex.quote(str(project.settings.file))))
    return re.sub(r"(installcast [a-z]+) CONFIG\b", lambda command: f"{command[1]} {file}", text)
