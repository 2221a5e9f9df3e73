"""The daily check that the ranker served the scores which the same model gives the logged rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from installcast.model import Model
from installcast.model.encoding import as_numbers
from installcast.release.records import GateResult
from installcast.schema.roles import Task
from installcast.schema.score_log import SERVED

_TOLERANCE = 0.01
# Tables and snapshots reach the ranker some time after midnight, so a few rows differ on any day.
_MOST_DIFFERING = 0.05
_LEAST_ROWS = 100


def check_served_scores(version: str, task: Task, model: Model, logged: pa.Table, rows: pa.Table) -> GateResult | None:
    """`logged` are the day's examples, and `rows` the same as the model reads them."""
    if f"p{task}" not in SERVED or SERVED["model_version"] not in logged.column_names:
        return None
    # Where two releases shared a request, CTR's version stands first.
    versions = logged[SERVED["model_version"]].cast(pa.string()).fill_null("")
    own = pc.replace_substring_regex(versions, r"\+.*" if task == "ctr" else r".*\+", "")
    served = as_numbers(logged[SERVED[f"p{task}"]])
    compared = np.asarray(pc.equal(own, version)) & (served > 0)
    if compared.sum() < _LEAST_ROWS:
        return None
    ratios = served[compared] / model.as_served().predict(rows.filter(compared))
    share = float(np.mean(np.abs(ratios - 1) > _TOLERANCE))
    return GateResult(
        gate="served_scores",
        task=task,
        outcome="failed" if share > _MOST_DIFFERING else "passed",
        value=share,
        limit=f"at most {_MOST_DIFFERING:.0%} differ",
        reason=f"of {len(ratios):,} scores that {version} served, {share:.0%} differ from those of the logged rows"
        f" by over {_TOLERANCE:.0%}; check that the ranker is sent the values that the log holds",
        blocking=False,
    )
