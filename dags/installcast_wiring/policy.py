"""Defaults of every DAG and task, and waiting for other DAGs."""

import time
from datetime import timedelta
from typing import Any

from airflow.sdk import get_current_context, task

from installcast_wiring.alerts import alert_failure
from installcast_wiring.project import PROJECT, named

# Bookkeeping and waiting stay out of the project's pools, so that they never queue behind hours of work.
LIGHT: dict[str, Any] = {"pool": "default_pool", "execution_timeout": timedelta(minutes=15)}
HEAVY: dict[str, Any] = {"pool": named("training"), "execution_timeout": timedelta(hours=6)}
_LONGEST_SETTLING = timedelta(hours=12)
_FIRST_LOOK_SECONDS = 20
LABELLED: dict[str, Any] = {"map_index_template": "{{ label | default('') }}"}


def set_label(text: str) -> None:
    """Name a `LABELLED` task's row in the UI."""
    context: Any = get_current_context()
    context["label"] = text


def dag_arguments(name: str, documentation: str | None) -> dict[str, Any]:
    """There is no start date, since a backfill of any day before it would succeed and do nothing."""
    queue = {"queue": PROJECT["queue"]} if PROJECT["queue"] else {}
    return {
        "dag_id": named(name),
        "description": (documentation or "").partition("\n")[0],
        "doc_md": documentation,
        "tags": [PROJECT["prefix"]],
        "catchup": False,
        "default_args": {
            "owner": PROJECT["prefix"],
            "pool": named("data"),
            "execution_timeout": timedelta(hours=3),
            "retries": 2,
            "retry_delay": timedelta(seconds=30),
            "retry_exponential_backoff": 4,
            "on_failure_callback": alert_failure,
            "show_return_value_in_logs": False,
            **queue,
        },
    }


# A sensor that frees its worker between looks, which come quickly at first and then once a minute.
PATIENT: dict[str, Any] = {
    **LIGHT,
    "mode": "reschedule",
    "poke_interval": 5,
    "exponential_backoff": True,
    "max_wait": timedelta(minutes=1),
}


def waited() -> timedelta:
    """How long ago the current sensor first looked."""
    context = get_current_context()
    instance = context["ti"]
    return instance.start_date - (instance.get_first_reschedule_date(context) or instance.start_date)


def settled(*dags: str) -> bool:
    """Whether those DAGs have no work in hand, so that a whole backfill is followed by one run and one promotion.

    A day that is only waiting for its logs does not count, and nor does anything after half a day.
    """
    # The run that woke this one is about to end, so the first look keeps its worker for a little.
    for _ in range(0 if waited() else _FIRST_LOOK_SECONDS):
        if not any(map(_is_busy, dags)):
            return True
        time.sleep(1)
    return not any(map(_is_busy, dags)) or waited() > _LONGEST_SETTLING


def _is_busy(name: str) -> bool:
    instance = get_current_context()["ti"]
    runs = instance.get_dr_count(named(name), states=["queued", "running"])
    return runs > instance.get_ti_count(named(name), task_ids=["wait_for_logs"], states=["up_for_reschedule"])


def wait_for_upstream(*dags: str) -> Any:
    return task.sensor(task_id="wait_for_upstream", **PATIENT)(lambda: settled(*dags))()
