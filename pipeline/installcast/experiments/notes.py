"""Plain statements of what an analysis lacks or leaves out, and how to mend that."""

from collections.abc import Iterator, Sequence

import pandas as pd

from installcast.datasets.labels import Maturity
from installcast.experiments.params import AnalysisParams
from installcast.experiments.results import METRIC_NAMES, Comparison
from installcast.experiments.traffic import Window
from installcast.lake.engine import Engine
from installcast.schema.days import day_key
from installcast.schema.errors import suggest
from installcast.schema.roles import STREAMS


def missing_columns(params: AnalysisParams) -> Iterator[str]:
    logged, roles = params.logged, f"logs.{params.main_name}.columns"
    bucketed = params.columns["bucket"] is not None
    lacks = [
        (logged.impressions, "There is no impressions log, so no CTR, CPM or yield."),
        (logged.installs, "There are no conversions, so no CVR, yield, CPI, efficiency or happiness."),
        (logged.spend, f"There is no spend ({roles}.spend), so no revenue, CPM, CPC, CPI, efficiency or happiness."),
        (logged.campaigns, f"There is no campaign ({roles}.campaign), so no figures by campaign and no happiness."),
        (logged.targets, f"There is no target CPI ({roles}.target_cpi), so no efficiency or happiness."),
        (bucketed, f"There is no bucket ({roles}.bucket), so no A/B test to analyse."),
        (
            logged.users or not bucketed,
            f"There is no user ({roles}.user), so each row counts as one; intervals are too narrow if users return.",
        ),
        (
            logged.impressions or not bucketed,
            "Only users who clicked are known, so a sample ratio mismatch does not withhold the verdict.",
        ),
    ]
    return (note for present, note in lacks if not present)


def traffic_notes(
    params: AnalysisParams,
    engine: Engine,
    window: Window,
    cells: pd.DataFrame,
    comparisons: Sequence[Comparison],
    maturity: Maturity | None,
) -> Iterator[str]:
    logged = params.logged
    verticals = set(cells["vertical"])
    for vertical in sorted(params.vertical_payouts.keys() - verticals):
        yield f"experiments.vertical_payouts names {vertical!r}, which has no traffic; {suggest(vertical, verticals)}."
    for task, sources in window.sources.items():
        consequence = "its impressions are left out" if task == "ctr" else "projections make up for them"
        yield from (f"The {STREAMS[task][1]} of {day_key(day)} are missing; {consequence}." for day in sources.gaps)
    days = (window.day - window.served[0].day).days + 1
    if maturity and not maturity.final and maturity.lag.shares[0] < 1 and days < maturity.window_days:
        yield "The logs are shorter than the conversion window, so projections miss the slowest installs."
    spend, judged = cells["spend"].sum(), cells.loc[cells["campaign"].notna(), "targeted_spend"].sum()
    if logged.happiness and spend > 0 and judged < 0.999 * spend:
        yield f"{1 - judged / spend:.1%} of spend has no campaign or no target CPI."
    if params.columns["bucket"] is not None:
        yield from _bucket_notes(params, engine, sorted(set(cells["bucket"].dropna())), comparisons)


def _bucket_notes(
    params: AnalysisParams, engine: Engine, buckets: Sequence[str], comparisons: Sequence[Comparison]
) -> Iterator[str]:
    control = params.control
    if len(buckets) < 2:
        yield "The traffic has fewer than two buckets, so there is nothing to compare."
        return
    if control not in buckets:
        yield f"No bucket is named {control!r}; set experiments.control to one of {', '.join(map(repr, buckets))}."
        return
    for bucket in sorted(set(buckets) - {control, *(comparison.bucket for comparison in comparisons)}):
        yield f"Bucket {bucket!r} never served beside the control in the days compared, so it has no verdict."
    unit = "user_key" if params.logged.users else "row_key"
    left_out = engine.rows(f"SELECT COUNT(*) AS found FROM traffic WHERE bucket IS NULL OR {unit} IS NULL")[0]["found"]
    if left_out:
        yield f"{left_out:,} {params.main_name} have no user or no bucket, and are left out of comparisons."
    if comparisons:
        deciding = [lift.metric for lift in comparisons[0].lifts if lift.decides]
        if set(deciding) != {"happy_spend", "cpm", "cvr"}:
            names = ", ".join(METRIC_NAMES[metric] for metric in deciding)
            yield f"Verdicts rest on {names}, since the logs do not give all of happy spend, CPM and CVR."
