"""The step that turns a window of traffic into a stored analysis."""

import math
from collections.abc import Iterator
from datetime import date
from functools import partial

import pandas as pd

from installcast.datasets.labels import Maturity
from installcast.experiments.business import Logged, business_metrics, efficiency_histogram
from installcast.experiments.comparisons import ab_tests, compare
from installcast.experiments.notes import missing_columns, traffic_notes
from installcast.experiments.params import AnalysisParams
from installcast.experiments.results import Analysis, Comparison
from installcast.experiments.traffic import Window, define_traffic, sum_by, traffic_window
from installcast.lake import Kind, Manifest, NoResult, Output, Project, Runtime, Step
from installcast.lake.engine import Engine
from installcast.lake.journal import read_document
from installcast.registry import ReleaseEntry, ReleaseLog
from installcast.schema.days import day_key
from installcast.schema.errors import NotReadyError
from installcast.schema.roles import GLOBAL, MAX_VERTICALS

MAX_BUCKETS = 20
MAX_CAMPAIGNS_LISTED = 10_000

ANALYSES = Kind("analysis", AnalysisParams, NoResult, ("analysis",), "forever", added=("lookups",))


def analysis_step(project: Project, day: date) -> Step:
    window = traffic_window(project, day)
    if not window.served:
        raise NotReadyError(f"the clicks of the days up to {day_key(day)} have not come yet")
    params = AnalysisParams(
        **dict(project.settings.experiments),
        expected_shares=_expected_shares(project),
        columns=dict(window.columns),
        lookups=list(window.lookups),
        logged=Logged.of(project.settings),
        labels={task: (each.gaps, each.final, each.window_days) for task, each in window.sources.items()},
    )
    return ANALYSES.step(project, [], day, params, window.inputs(project), partial(_build, window))


def read_analysis(project: Project, manifest: Manifest) -> Analysis:
    return read_document(project.lake.storage, manifest.files["analysis"][0], Analysis)


def latest_analysis(project: Project) -> Analysis | None:
    """The stored analysis of the newest day that has one."""
    manifest = project.lake.as_of(ANALYSES.path())
    return read_analysis(project, manifest) if manifest else None


def _expected_shares(project: Project) -> dict[str, float]:
    """Each bucket's planned share of the users in it or the control: from the settings, or else as last released."""
    rules = project.settings.experiments
    plans = [_released_plan(entry, rules.control) for entry in ReleaseLog(project.lake).history()]
    return {
        bucket: round(share / (share + plan[rules.control]), 9)
        for plan in (*plans, rules.shares)
        for bucket, share in plan.items()
        if bucket != rules.control and share > 0 and plan[rules.control] > 0
    }


def _released_plan(entry: ReleaseEntry, control: str) -> dict[str, float]:
    """A user is in one bucket in all verticals, so a bucket's share is the largest that any of them gives it."""
    given = [(each.share, bucket) for state in entry.states.values() for bucket, each in state.challengers.items()]
    shares = {bucket: share for share, bucket in sorted(given)}
    return shares | {control: 1 - sum(shares.values())}


def _build(window: Window, runtime: Runtime, rules: AnalysisParams, output: Output) -> NoResult:
    logged = rules.logged
    with runtime.engine() as engine:
        maturity = define_traffic(runtime, engine, window, output.scratch)
        notes = [*missing_columns(rules), *_drop_crowded(engine)]
        cells = sum_by(engine, "traffic", ["vertical", "bucket", "campaign"])
        engine.define("dated", "SELECT *, CAST(serve_time AS DATE) AS day FROM traffic")
        daily = sum_by(engine, "dated", ["day", "vertical"])
        comparisons = list(_comparisons(rules, engine, cells, maturity))
        notes += traffic_notes(rules, engine, window, cells, comparisons, maturity)

    largest = cells.groupby("campaign")[["spend", "clicks"]].sum().sort_values(["spend", "clicks"], ascending=False)
    places = {campaign: place for place, campaign in enumerate(largest.index[:MAX_CAMPAIGNS_LISTED])}
    if len(largest) > len(places):
        notes.append(f"Of {len(largest):,} campaigns the largest {len(places):,} are listed; all count in the totals.")
    listed = cells[cells["campaign"].isin(places)]
    campaigns, bucket_campaigns = (
        sorted(business_metrics(listed, by, logged, rules), key=lambda row: places[row.campaign])
        for by in (["campaign"], ["campaign", "bucket"])
    )
    slices = [(None, cells), *((str(bucket), part) for bucket, part in cells.groupby("bucket"))]
    bins = [each for bucket, part in slices for each in efficiency_histogram(part, rules.tolerance, bucket)]
    analysis = Analysis(
        first_day=window.served[0].day,
        day=window.day,
        tolerance=rules.tolerance,
        confidence=rules.confidence,
        control=rules.control,
        overall=business_metrics(cells, [], logged, rules)[0],
        verticals=business_metrics(cells, ["vertical"], logged, rules),
        buckets=business_metrics(cells, ["bucket"], logged, rules),
        days=business_metrics(daily, ["day"], logged, rules),
        campaigns=campaigns,
        bucket_campaigns=bucket_campaigns,
        histogram=bins if logged.happiness else [],
        lag=maturity.lag if maturity else None,
        comparisons=comparisons,
        notes=notes,
    )
    output.path("analysis", "analysis.json").write_text(
        analysis.model_dump_json(exclude_defaults=True), encoding="utf-8"
    )
    return NoResult()


def _drop_crowded(engine: Engine) -> Iterator[str]:
    """Define `traffic` without any column of too many values, such as raw hash buckets, and say so."""
    columns = {column: column for column in engine.columns("all_traffic")}
    for role, limit, blank in (
        ("vertical", MAX_VERTICALS, f"'{GLOBAL}'"),
        ("bucket", MAX_BUCKETS, "CAST(NULL AS VARCHAR)"),
    ):
        found = engine.rows(f"SELECT COUNT(DISTINCT NULLIF({role}, {blank})) AS found FROM all_traffic")[0]["found"]
        if found > limit:
            columns[role] = blank
            yield f"The {role} column has {found:,} values, where at most {limit} can be compared, so it is ignored."
    engine.define(
        "traffic", f"SELECT {', '.join(f'{sql} AS {name}' for name, sql in columns.items())} FROM all_traffic"
    )


def _comparisons(
    rules: AnalysisParams, engine: Engine, cells: pd.DataFrame, maturity: Maturity | None
) -> Iterator[Comparison]:
    logged, shares = rules.logged, rules.expected_shares
    buckets = sorted(set(cells["bucket"].dropna()) - {rules.control})
    verticals = cells["vertical"].unique()
    for bucket in buckets:
        for ab_test in ab_tests(engine, bucket, logged, rules, shares.get(bucket, 0.5)):
            tests = len(buckets) * (1 if ab_test.vertical is None else len(verticals))
            yield compare(ab_test, logged, rules, maturity.mature_until if maturity else math.inf, tests)
