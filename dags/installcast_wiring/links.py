"""The button that leads from a task to the report on what it made."""

from typing import Any
from urllib.parse import quote

from airflow.sdk import BaseOperatorLink, conf, get_current_context


class ReportLink(BaseOperatorLink):
    name = "Report"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        # Airflow asks once, in the task's own process, when the task has ended in any state.
        return f"{reports_address()}{getattr(operator, 'report_page', '')}"


def reports_address() -> str:
    base = conf.get("api", "base_url", fallback=None) or ""
    return f"{base.rstrip('/')}/installcast/"


def with_report(output: Any) -> Any:
    """Give a task the button. It opens the overview unless the task calls `report_page`."""
    output.operator.operator_extra_links = (ReportLink(),)
    return output


def report_page(*route: str) -> None:
    setattr(get_current_context()["ti"].task, "report_page", "/".join(quote(part, safe="") for part in route))  # noqa: B010
