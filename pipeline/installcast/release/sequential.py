"""The gate on sequential scoring: how many ads step 2 must score to keep the top k."""

from collections.abc import Mapping
from typing import Any

from installcast.datasets import Examples
from installcast.lake import Project
from installcast.model import Model
from installcast.release.records import GateResult
from installcast.schema.roles import Task
from installcast.serving import measure_n1


def check_sequential(
    project: Project, models: Mapping[Task, Model], examples: Mapping[Task, Examples]
) -> tuple[list[GateResult], dict[str, Any] | None]:
    """The result and the N1 curve. The ranker uses the measured N1, so what is limited is its cost."""
    if not models:
        return [], None
    rows = next(examples[task] for task in project.settings.tasks if task in examples).gate.rows
    n1, limit = measure_n1(models, rows, project.settings), project.settings.release.gates.max_n1_share
    finding = f"with step 2 on {n1.share:.0%} of {n1.ads:,} ads, {n1.kept:.1%} of requests keep their top {n1.k}"
    result = GateResult(
        gate="sequential",
        task=None,
        outcome="measured" if limit == 1 else "passed" if n1.exact or n1.share <= limit else "failed",
        value=0 if n1.exact else n1.share,
        limit="none" if limit == 1 else f"step 2 on at most {limit:.0%} of the ads",
        reason="the first pass gives every ad its whole score" if n1.exact else finding,
    )
    return [result], n1.model_dump(mode="json")
