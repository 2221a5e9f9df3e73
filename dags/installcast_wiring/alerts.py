"""Telling people, through the notifier that the settings name."""

import logging
import pkgutil
import textwrap
from typing import NoReturn

from airflow.sdk import Context

from installcast_wiring.project import PROJECT

logger = logging.getLogger(__name__)

_LOG_WIDTH = 90


class Finding(SystemExit):
    """Fails a task in which nothing crashed. Airflow logs no traceback for an exit. Its task must have no retries."""

    def __init__(self, news: str) -> None:
        super().__init__(1)
        self.news = news


def log_wrapped(message: str, level: int = logging.INFO) -> None:
    """Airflow's log page does not wrap lines by default."""
    for line in message.splitlines():
        for part in textwrap.wrap(line, _LOG_WIDTH, subsequent_indent="  ", break_on_hyphens=False):
            logger.log(level, "%s", part)


def alert(context: Context, message: str) -> None:
    """Log the message and send it. A notifier that fails never stops the pipeline."""
    log_wrapped(message, logging.WARNING)
    if notifier := PROJECT["notifier"]:
        try:
            pkgutil.resolve_name(notifier["name"])(**notifier["arguments"])({**context, "alert": message})
        except Exception:
            logger.exception("airflow.notifier could not send the alert")


def alert_failure(context: Context) -> None:
    instance, error = context["ti"], context.get("exception")
    if message := error.news if isinstance(error, Finding) else error or "failed":
        alert(context, f"{instance.dag_id}.{instance.task_id}: {message}")


def fail(message: str, news: str | None = None) -> NoReturn:
    """`news` is the part of the message that the notifier is to send, where it has sent the rest before."""
    log_wrapped(message, logging.ERROR)
    raise Finding(message if news is None else news)
