"""What each install has paid so far, and how much of its eventual revenue that is likely to be."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from installcast.attribution import estimate_lag
from installcast.datasets.artifact import EXAMPLES
from installcast.datasets.reading import seconds_of
from installcast.lake import Lake, Manifest

_CAPPED_SHARE, _LEAST_CAPPED = 0.01, 3


def cap_of(amounts: NDArray[np.float64]) -> float:
    """The amount beyond which the largest hundredth lie, or the largest three."""
    beyond = max(round(_CAPPED_SHARE * len(amounts)), _LEAST_CAPPED)
    return float(np.sort(amounts)[max(len(amounts) - 1 - beyond, 0)])


def revenue_of(lake: Lake, manifest: Manifest, installs: pa.Table) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For each of the value task's examples: its revenue so far, and the share of it that would be seen by now."""
    stored, columns = EXAMPLES.result(manifest), ["install_key", "amount", "arrival_time", "parent_time"]
    parts = [pq.read_table(path, columns=columns, partitioning=None) for path in lake.paths([manifest], "payments")]
    payments = pa.concat_tables(parts, promote_options="permissive") if parts else None
    if payments is not None:
        payments = payments.filter(pc.is_in(payments["install_key"], installs["row_key"].combine_chunks()))
    if payments is None or not payments.num_rows:
        return np.zeros(len(installs)), np.ones(len(installs))
    payments = payments.sort_by([(column, "ascending") for column in columns])  # so that sums do not depend on threads
    amounts, installed = payments["amount"].to_numpy(), seconds_of(payments["parent_time"])
    ages = np.full(len(amounts), np.inf) if stored.final else stored.now - installed
    lag = estimate_lag(seconds_of(payments["arrival_time"]) - installed, ages, np.minimum(amounts, cap_of(amounts)))
    rows = pc.index_in(payments["install_key"], installs["row_key"].combine_chunks()).to_numpy()
    seen = stored.model_copy(update={"lag": lag, "app_lags": None}).completeness(seconds_of(installs["event_time"]))
    return np.asarray(np.bincount(rows, amounts, len(installs)), np.float64), seen
