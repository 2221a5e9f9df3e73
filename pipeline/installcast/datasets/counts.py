"""Installs that come as counts by campaign and day, and the clicks with no user that they are of."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from installcast.attribution import arrivals, event_view, has_events
from installcast.datasets.artifact import EXAMPLES, SAMPLING_STEPS, CountsParams, ExamplesParams
from installcast.datasets.inputs import define_model_rows
from installcast.datasets.reading import seconds_of
from installcast.lake import Lake, Manifest, Output, Project, Runtime
from installcast.lake.engine import Engine
from installcast.model import Vocabulary
from installcast.schema.days import SECONDS_PER_DAY, epoch_seconds, shift

_MOST_CLICKS = 300_000
# A day's count is used only if this share of it must come from clicks within the window.
_LEAST_COVERAGE = 0.9
_DELAY_POINTS = (np.arange(4) + 0.5) / 4


@dataclass(frozen=True)
class Counted:
    """Campaigns have the codes of `campaigns`, in which 0 stands for those withheld or with no click here."""

    clicks: pa.Table
    weights: NDArray[np.float64]  # how many clicks each stands for, times the chance that its install is in a count
    campaign_column: str
    campaigns: Vocabulary
    codes: NDArray[np.intp]  # of the clicks
    installs: NDArray[np.float64]  # by code
    days: int


def counts_params(project: Project) -> CountsParams | None:
    settings, log = project.settings, project.settings.logs.conversion_counts
    if log is None:
        return None
    return CountsParams(
        campaign=str(log.column("campaign")),
        count=str(log.column("count")),
        click_campaign=str(settings.role_column("campaign")),
        delay_days=settings.attribution.count_delay_days,
    )


def counted_days(project: Project, day: date) -> list[Manifest]:
    """A day that is missing or blocked says nothing, where a campaign that a day lacks had no installs."""
    first = shift(day, 1 - project.settings.training.window_days)
    return list(filter(has_events, arrivals(project, "conversion_counts", first, day)))


def write_counts(
    runtime: Runtime, engine: Engine, params: ExamplesParams, days: Sequence[Manifest], output: Output
) -> None:
    """From the views `arrived` and `outcomes`: the window's clicks, and the installs that were matched to them."""
    counts = params.counts
    assert counts is not None
    event_view(runtime, engine, "counts", days, [counts.campaign, counts.count])
    engine.write(
        f"""SELECT CAST(arrival_time AS DATE) AS day, {counts.campaign} AS campaign,
                TRY_CAST({counts.count} AS DOUBLE) AS installs FROM counts""",
        output.path("counts"),
    )
    total = engine.rows("SELECT COUNT(*) AS total FROM arrived WHERE user_id IS NULL")[0]["total"]
    steps = min(round(SAMPLING_STEPS * _MOST_CLICKS / max(total, 1)), SAMPLING_STEPS)
    engine.define("no_user", f"SELECT * FROM arrived WHERE user_id IS NULL AND row_key % {SAMPLING_STEPS} < {steps}")
    define_model_rows(runtime, engine, "no_user", params.lookups, "counted_clicks")
    engine.write(
        f"""SELECT row_key, event_time, {", ".join(params.columns)}, {SAMPLING_STEPS / steps} AS weight,
                matched.matched_id IS NOT NULL AS matched
            FROM counted_clicks LEFT JOIN (SELECT DISTINCT example_id AS matched_id FROM outcomes) AS matched
                ON matched.matched_id = counted_clicks.example_id""",
        output.path("counted_clicks"),
    )


def load_counts(lake: Lake, manifest: Manifest) -> Counted | None:
    params, stored = EXAMPLES.params(manifest).counts, EXAMPLES.result(manifest)
    if params is None:
        return None
    counts, clicks = (
        pq.read_table(lake.paths([manifest], table), partitioning=None) for table in ("counts", "counted_clicks")
    )
    clicks, counts = clicks.sort_by("row_key"), counts.sort_by([(name, "ascending") for name in counts.column_names])
    campaigns = Vocabulary.learn(clicks[params.click_campaign].drop_null(), min_count=1)
    codes, times = campaigns.encode(clicks[params.click_campaign]).astype(np.intp), seconds_of(clicks["event_time"])
    counted_codes, numbers = campaigns.encode(counts["campaign"]), counts["installs"].to_numpy().clip(min=0)
    delays = SECONDS_PER_DAY * np.interp(_DELAY_POINTS, (0, 1), sorted(params.delay_days))

    lag_column = EXAMPLES.params(manifest).lag_column
    apps = clicks[lag_column] if lag_column in clicks.column_names else None

    def counted_by(
        moment: float, clicked: NDArray[np.float64], of: pa.ChunkedArray | None = None
    ) -> NDArray[np.float64]:
        return np.asarray(np.mean([stored.reported_by(moment - delay - clicked, of) for delay in delays], axis=0))

    chances, installs, days = np.zeros(len(times)), np.zeros(campaigns.size), 0
    for day in sorted(set(counts["day"].to_pylist())) if len(times) else ():
        start, of_day = epoch_seconds(day), counts["day"].to_numpy() == np.datetime64(day)
        if counted_by(start, times.min(keepdims=True))[0] >= _LEAST_COVERAGE:
            known = np.ones(campaigns.size, np.bool_)
            known[counted_codes[of_day & np.isnan(numbers) & (counted_codes > 0)]] = False  # its count is withheld
            chances += known[codes] * (
                counted_by(start + SECONDS_PER_DAY, times, apps) - counted_by(start, times, apps)
            )
            installs += known * np.bincount(counted_codes[of_day], np.nan_to_num(numbers[of_day]), campaigns.size)
            days += 1
    weights = chances * clicks["weight"].cast(pa.float64()).to_numpy()
    # Some clicks with no user are matched by their own id. Serving cannot tell them from the rest.
    matched = clicks["matched"].to_numpy() / np.maximum(stored.completeness(times, apps), 0.5)
    installs += np.bincount(codes, weights * matched, campaigns.size)
    return Counted(clicks, weights, params.click_campaign, campaigns, codes, installs, days)
