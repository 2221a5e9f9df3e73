"""Where the ranker's score log lies in the workspace, and the columns that it gives the main log."""

import re
from datetime import date

SCORE_LOG = "score_log"
# The stored name of each. `stored_name` gives no user's column such a name.
SERVED = {name: f"c_served__{name}" for name in ("bucket", "model_version", "pctr", "pcvr")}
SERVED_ROLES = {"bucket": SERVED["bucket"], "production_pctr": SERVED["pctr"], "production_pcvr": SERVED["pcvr"]}


def folder_of(day: date) -> str:
    return f"{SCORE_LOG}/dt={day}"


def is_before(key: str, day: date) -> bool:
    """Whether the object is a file of the score log, of an earlier day."""
    return bool(re.fullmatch(rf"{SCORE_LOG}/dt=[-\d]{{10}}/hour=\d\d/\w+\.parquet", key)) and key < folder_of(day)
