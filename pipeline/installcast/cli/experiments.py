"""`experiments`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from installcast.cli.common import AsJson, Config, Day, open_project, print_json, print_table
from installcast.schema.days import UNDATED

if TYPE_CHECKING:
    from installcast.experiments import Analysis, Comparison, Metrics

_PUBLISHER = {
    "impressions": "impressions",
    "clicks": "clicks",
    "installs": "installs",
    "spend": "spend",
    "revenue": "revenue",
    "cpm": "CPM",
    "ctr": "CTR",
    "cvr": "CVR",
    "yield_rate": "yield",
}
_ADVERTISER = {
    "cpc": "CPC",
    "cpi": "CPI",
    "projected_cpi": "projected CPI",
    "target_cpi": "target CPI",
    "efficiency": "efficiency",
    "campaigns": "campaigns",
    "happy_campaigns": "happy",
    "happy_spend": "happy spend",
    "projected_happy_spend": "projected happy spend",
}
_CAMPAIGN = {
    name: (_PUBLISHER | _ADVERTISER)[name]
    for name in ("clicks", "installs", "spend", "cpi", "projected_cpi", "target_cpi", "efficiency")
}


def experiments(
    config: Config,
    day: Day = None,
    campaigns: Annotated[int, typer.Option(min=0, help="How many of the largest campaigns to print.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Show business metrics, and each A/B bucket's verdict: promote, reject or too early. Reads any new logs first."""
    project = open_project(config)
    from installcast.ingest import check_sources
    from installcast.tasks.analyse import analysis_as_of
    from installcast.tasks.attribute import attribute
    from installcast.tasks.check import review
    from installcast.tasks.ingest import ingest

    check_sources(project)
    for source in project.settings.sources:
        if source in ("impressions", "clicks", "conversions", *project.settings.tables.named):
            ingest(project, source)
    review(project)
    attribute(project)
    analysis = analysis_as_of(project, day)
    if as_json:
        print_json(analysis.model_dump(mode="json"))
    else:
        _print_analysis(analysis, campaigns)


def _print_analysis(analysis: "Analysis", campaigns: int) -> None:
    days = "" if analysis.day == UNDATED else f", {analysis.first_day} to {analysis.day}"
    slices = [("all", analysis.overall)]
    slices += [(f"vertical {row.vertical}", row) for row in analysis.verticals if len(analysis.verticals) > 1]
    slices += [(f"bucket {row.bucket}", row) for row in analysis.buckets]
    _print_metrics(f"Traffic{days}", slices, _PUBLISHER)
    _print_metrics(f"Advertisers, happy up to {analysis.tolerance:.0%} above target", slices, _ADVERTISER)
    _print_metrics("Largest campaigns", [(str(row.campaign), row) for row in analysis.campaigns[:campaigns]], _CAMPAIGN)
    for note in analysis.notes:
        typer.echo(note)
    for bucket in dict.fromkeys(comparison.bucket for comparison in analysis.comparisons):
        _print_bucket(analysis, *(comparison for comparison in analysis.comparisons if comparison.bucket == bucket))


def _print_metrics(title: str, slices: Sequence[tuple[str, "Metrics"]], headings: dict[str, str]) -> None:
    known = [name for name in headings if any(getattr(row, name) is not None for _, row in slices)]
    if known:
        rows = [(label, *(getattr(row, name) for name in known)) for label, row in slices]
        print_table(title, ("", *map(headings.__getitem__, known)), rows)


def _print_bucket(analysis: "Analysis", pooled: "Comparison", *verticals: "Comparison") -> None:
    from installcast.experiments import METRIC_NAMES, describe_lift

    typer.echo()
    lifts = [(METRIC_NAMES[lift.metric], describe_lift(lift), "yes" if lift.decides else "") for lift in pooled.lifts]
    heading = f"lift ({analysis.confidence:.0%} interval)"
    print_table(f"{pooled.bucket} against {analysis.control}", ("metric", heading, "decides"), lifts)
    if verticals:
        deciding = [lift.metric for lift in pooled.lifts if lift.decides]
        rows = []
        for each in verticals:
            described = {lift.metric: describe_lift(lift) for lift in each.lifts}
            rows.append((each.vertical, *map(described.get, deciding), each.verdict.replace("_", " ")))
        print_table("By vertical", ("vertical", *map(METRIC_NAMES.__getitem__, deciding), "verdict"), rows)
    split = pooled.sample_ratio
    typer.echo(
        f"Users: {split.treatment_users:,} against {split.control_users:,}, a share of {split.observed_share:.1%}"
        f" where {split.expected_share:.1%} is expected (p = {split.p_value:.2g})."
    )
    typer.echo(f"Verdict on {pooled.bucket}: {pooled.verdict.replace('_', ' ').upper()}; {pooled.reason}.")
