"""The task that marks a blocked day, so that it cannot be mistaken for a crash or for success."""

from typing import Any

from airflow.sdk import task
from airflow.sdk.exceptions import AirflowFailException

from installcast_wiring.links import report_page
from installcast_wiring.policy import LIGHT


@task(**LIGHT)
def day_blocked(blocked: list[dict[str, Any]]) -> None:
    """Skipped when all is well. It fails, after the rest has been done, when a check keeps a day out of training."""
    report_page("quality", max(entry["day"] for entry in blocked))
    lines = [f"{entry['name']} of {entry['day']} is blocked: {'; '.join(entry['reasons'])}" for entry in blocked]
    raise AirflowFailException("\n".join(lines))
