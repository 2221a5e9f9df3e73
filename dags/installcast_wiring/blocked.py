"""The task that marks a blocked day, so that it cannot be mistaken for a crash or for success."""

from typing import Any

from airflow.sdk import get_current_context, task

from installcast_wiring.alerts import fail, log_wrapped
from installcast_wiring.calls import call
from installcast_wiring.links import report_page
from installcast_wiring.policy import LIGHT
from installcast_wiring.project import INGESTED, REQUESTS


@task(outlets=[REQUESTS], pool=LIGHT["pool"], retries=0)
def day_blocked(blocked: list[dict[str, Any]]) -> None:
    """Skipped when all is well. It fails, after the rest has been done, when a check keeps a day out of training.

    Cleared, it reads and checks those days again, and wakes the features DAG if they now pass.
    """
    context, days = get_current_context(), sorted({entry["day"] for entry in blocked})
    if context["ti"].try_number > 1:
        blocked = call("recheck", days=days)
    report_page("quality", max((entry["day"] for entry in blocked), default=days[-1]))
    if blocked:
        fail(_lines(blocked), news=_lines([entry for entry in blocked if not entry.get("told")]))
    log_wrapped(f"No longer blocked: {', '.join(days)}")
    context["outlet_events"][REQUESTS].add(INGESTED, extra={"days": days})


def _lines(blocked: list[dict[str, Any]]) -> str:
    """Each reason names its log. Blocked outcomes also block the main log, for the same reason."""
    return "\n".join(dict.fromkeys(f"{entry['day']} is blocked: {'; '.join(entry['reasons'])}" for entry in blocked))
