"""The gate on sequential scoring: how many ads step 2 must score to keep the top k."""

from collections.abc import Mapping

from installcast.datasets import Examples
from installcast.model import Model
from installcast.registry.n1_curve import N1Curve, N1Params
from installcast.release.records import GateResult
from installcast.schema.roles import STREAMS, Task
from installcast.serving import measure_n1


def check_sequential(
    models: Mapping[Task, Model], examples: Mapping[Task, Examples], params: N1Params, limit: float
) -> tuple[list[GateResult], N1Curve | None]:
    """The result and the N1 curve. The ranker uses the measured N1, so what is limited is its cost."""
    if not models:
        return [], None
    n1 = measure_n1(models, next(examples[task] for task in STREAMS if task in examples).gate.rows, params)
    finding = f"with step 2 on {n1.share:.0%} of {n1.ads:,} ads, {n1.kept:.1%} of requests keep their top {n1.k}"
    result = GateResult(
        gate="sequential",
        task=None,
        outcome="measured" if limit == 1 else "passed" if n1.exact or n1.share <= limit else "failed",
        value=0 if n1.exact else n1.share,
        limit="none" if limit == 1 else f"step 2 on at most {limit:.0%} of the ads",
        reason="the first pass gives every ad its whole score" if n1.exact else finding,
    )
    return [result], n1
