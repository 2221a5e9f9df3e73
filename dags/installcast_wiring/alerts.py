"""Telling people, through the notifier that the settings name."""

import logging
import pkgutil

from airflow.sdk import Context

from installcast_wiring.project import PROJECT

logger = logging.getLogger(__name__)


def alert(context: Context, message: str) -> None:
    """Log the message and send it. A notifier that fails never stops the pipeline."""
    logger.warning("%s", message)
    if notifier := PROJECT["notifier"]:
        try:
            pkgutil.resolve_name(notifier["name"])(**notifier["arguments"])({**context, "alert": message})
        except Exception:
            logger.exception("airflow.notifier could not send the alert")


def alert_failure(context: Context) -> None:
    instance = context["ti"]
    alert(context, f"{instance.dag_id}.{instance.task_id}: {context.get('exception') or 'failed'}")
