"""Business metrics and A/B verdicts as of a day."""

import logging
from datetime import date
from typing import Any

from installcast.datasets import training_day
from installcast.experiments import Analysis, analysis_step, read_analysis
from installcast.lake import Project
from installcast.schema.days import day_key
from installcast.schema.errors import NotReadyError

logger = logging.getLogger(__name__)


def analysis_as_of(project: Project, day: date | None = None) -> Analysis:
    """The analysis of the newest day that passed its checks, no later than `day`; made now unless it is fresh."""
    found = training_day(project, day)
    if found is None:
        raise NotReadyError(
            f"no day of {project.settings.main_name} has passed its checks{f' up to {day}' if day else ''}"
        )
    return read_analysis(project, project.lake.ensure(analysis_step(project, found)))


def analyse(project: Project, day: date | None = None) -> dict[str, Any]:
    """Returns each bucket's verdict over all verticals."""
    try:
        analysis = analysis_as_of(project, day)
    except NotReadyError as error:
        if training_day(project, day) is None:
            raise
        return {"day": None, "verdicts": [], "notes": [str(error)]}  # late clicks must not fail a whole run
    pooled = [comparison for comparison in analysis.comparisons if comparison.vertical is None]
    for comparison in pooled:
        logger.info("bucket %s: %s: %s", comparison.bucket, comparison.verdict.replace("_", " "), comparison.reason)
    verdicts = [comparison.model_dump(include={"bucket", "verdict", "reason"}) for comparison in pooled]
    return {"day": day_key(analysis.day), "verdicts": verdicts, "notes": analysis.notes}
