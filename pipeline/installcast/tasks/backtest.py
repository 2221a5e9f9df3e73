"""Training through each day of a range and scoring the next. It releases nothing."""

import logging
from datetime import date
from typing import Any

from installcast.datasets import training_day
from installcast.lake import ADMITTED, Project
from installcast.planner import build
from installcast.planner.models import backtest_steps, trained_verticals
from installcast.release.backtest import BACKTESTS
from installcast.schema.days import day_key, shift
from installcast.schema.errors import InputError, suggest
from installcast.tasks.train import ensure_candidate, ensure_examples

logger = logging.getLogger(__name__)


def backtest(project: Project, first: date, last: date, vertical: str | None = None) -> list[dict[str, Any]]:
    """A result for each day, vertical and task. Days are passed over unless both they and the next are usable."""
    stored = project.lake.days(ADMITTED.path(project.settings.main_name))
    usable = [day for day in stored if day >= first and (day - last).days <= 1 and training_day(project, day) == day]
    days = [day for day in usable if day <= last and shift(day, 1) in usable]
    if not days:
        held = f"{day_key(stored[0])} to {day_key(stored[-1])}" if stored else "no day"
        raise InputError(
            f"no day from {first} to {last} passed its checks along with the next; the workspace holds {held}"
        )
    results: list[dict[str, Any]] = []
    known: set[str] = set()
    for day in days:
        verticals = trained_verticals(project, ensure_examples(project, day))
        known.update(verticals)
        for name in (name for name in verticals if vertical in (None, name)):
            logger.info("backtesting %s through %s", name, day)
            tasks = BACKTESTS.result(
                build(project, backtest_steps(project, ensure_candidate(project, name, day)))[-1]
            ).tasks
            job = {"trained_through": day_key(day), "day": day_key(shift(day, 1)), "vertical": name}
            results += [{**job, "task": task, **metrics.model_dump()} for task, metrics in tasks.items()]
    if not results:
        whose = f"vertical {vertical!r}" if vertical else "every vertical"
        nearest = f"; {suggest(vertical, known)}" if vertical and known else ""
        raise InputError(f"{whose} has too few examples on those days{nearest}")
    return results
