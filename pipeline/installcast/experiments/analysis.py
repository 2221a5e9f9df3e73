"""The step that turns a window of traffic into a stored analysis."""

from collections.abc import Iterator, Mapping
from datetime import date
from functools import partial

import pandas as pd

from installcast.datasets.building import MAX_VERTICALS
from installcast.datasets.labels import Maturity
from installcast.experiments.business import Logged, business_metrics, efficiency_histogram
from installcast.experiments.comparisons import compare, trials
from installcast.experiments.notes import missing_columns, traffic_notes
from installcast.experiments.results import Analysis, Comparison
from installcast.experiments.traffic import Window, define_traffic, sum_by, traffic_window
from installcast.lake import Manifest, Output, Project, Step
from installcast.lake.engine import Engine
from installcast.lake.journal import read_document
from installcast.registry import ReleaseLog
from installcast.schema.days import day_key
from installcast.schema.errors import NotReadyError
from installcast.schema.roles import GLOBAL

MAX_BUCKETS = 20
MAX_CAMPAIGNS_LISTED = 10_000
_KIND = "analysis"

Shares = Mapping[str, Mapping[str, float]]


def analysis_step(project: Project, day: date) -> Step:
    window, released = traffic_window(project, day), _released_shares(project)
    if not window.served:
        raise NotReadyError(f"no {project.settings.main_name} up to {day_key(day)} have their outcomes yet")
    return Step(
        kind=_KIND,
        key=day_key(day),
        build=partial(_build, project, window, released),
        inputs=window.inputs(project),
        settings={
            **project.settings.experiments.model_dump(mode="json"),
            "released_shares": released,
            "columns": window.columns,
            "logged": vars(Logged.of(project.settings)),
            "labels": {task: [each.gaps, each.final, each.window_days] for task, each in window.sources.items()},
        },
    )


def read_analysis(project: Project, manifest: Manifest) -> Analysis:
    return read_document(project.lake.storage, manifest.files["analysis"][0], Analysis)


def latest_analysis(project: Project) -> Analysis | None:
    """The stored analysis of the newest day that has one."""
    manifest = project.lake.as_of(_KIND)
    return read_analysis(project, manifest) if manifest else None


def _released_shares(project: Project) -> Shares:
    """By bucket and vertical, a challenger's share of the users whom it or the control serves, as last released."""
    shares: dict[str, dict[str, float]] = {}
    for entry in ReleaseLog(project.lake).history():
        for vertical, slot in entry.slots.items():
            rest = 1 - sum(challenger.share for challenger in slot.challengers.values())
            for bucket, challenger in slot.challengers.items():
                if challenger.share > 0 and rest > 0:
                    shares.setdefault(bucket, {})[vertical] = challenger.share / (challenger.share + rest)
    return shares


def _build(project: Project, window: Window, released: Shares, output: Output) -> None:
    settings, rules, logged = project.settings, project.settings.experiments, Logged.of(project.settings)
    with project.engine() as engine:
        maturity = define_traffic(project, engine, window, output.scratch)
        _refuse_too_many(project, engine)
        cells = sum_by(engine, "traffic", ["vertical", "bucket", "campaign"])
        engine.define("dated", "SELECT *, CAST(serve_time AS DATE) AS day FROM traffic")
        daily = sum_by(engine, "dated", ["day", "vertical"])
        comparisons = list(_comparisons(project, engine, cells, released, maturity))
        notes = [*missing_columns(settings), *traffic_notes(settings, engine, window, cells, comparisons, maturity)]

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
    output.path("analysis", "analysis.json").write_text(analysis.model_dump_json(), encoding="utf-8")


def _refuse_too_many(project: Project, engine: Engine) -> None:
    settings = project.settings
    for role, limit in (("vertical", MAX_VERTICALS), ("bucket", MAX_BUCKETS)):
        found = engine.rows(f"SELECT COUNT(DISTINCT {role}) AS found FROM traffic")[0]["found"]
        if found > limit:
            key = f"logs.{settings.main_name}.columns.{role}"
            raise settings.error(key, f"this column has {found:,} values, and at most {limit} can be compared")


def _comparisons(
    project: Project, engine: Engine, cells: pd.DataFrame, released: Shares, maturity: Maturity | None
) -> Iterator[Comparison]:
    rules, logged = project.settings.experiments, Logged.of(project.settings)
    buckets = sorted(set(cells["bucket"].dropna()) - {rules.control})
    verticals = cells["vertical"].unique()
    for bucket in buckets:
        known = released.get(bucket, {})
        shares = {vertical: known.get(vertical, known.get(GLOBAL, 0.5)) for vertical in verticals}
        if bucket in rules.shares:
            shares = dict.fromkeys(
                verticals, rules.shares[bucket] / (rules.shares[bucket] + rules.shares[rules.control])
            )
        for trial in trials(engine, bucket, logged, rules, shares):
            yield compare(trial, logged, rules, maturity, len(buckets) * (len(verticals) if trial.vertical else 1))
