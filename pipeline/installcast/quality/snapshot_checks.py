"""Checks on a synthesized feature: whether its snapshot covers as many keys, with the same spread of values."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median

from installcast.config.quality import Rule, Rules
from installcast.lake import Kind, Lake, Manifest, Output, Params, Project, Runtime, Step
from installcast.lake.engine import DuckDB
from installcast.quality.comparisons import measure_drift, measure_empty
from installcast.quality.measurements import Measurement, judge
from installcast.quality.profiling import draw_sample, profile_columns
from installcast.quality.results import CheckSummary, Profile, Report, store_report
from installcast.quality.sampling_noise import usual_range


class FeatureRules(Params, frozen=True):
    feature_coverage: Rule
    feature_values: Rule
    feature_drift: Rule


# Scoped by day and keyed by feature, so that one listing finds all of a day's features.
FEATURE_CHECKS = Kind("feature_quality", FeatureRules, CheckSummary, ("report",), retention="forever", key="name")


def feature_check_step(project: Project, name: str, snapshot: Manifest, previous: Sequence[Manifest]) -> Step:
    """Compare a snapshot with a few before it, each of which is read: three are enough for a median."""
    params = FeatureRules(**project.settings.quality.rules(FeatureRules.model_fields))
    build = partial(_build, name, snapshot, previous)
    return FEATURE_CHECKS.step(project, [snapshot.key], name, params, [snapshot, *previous], build)


def _build(
    name: str, snapshot: Manifest, previous: Sequence[Manifest], runtime: Runtime, params: FeatureRules, output: Output
) -> CheckSummary:
    measurements: list[Measurement] = []
    tables = {
        table
        for manifest in (snapshot, *previous)
        for table, keys in manifest.files.items()
        if keys and keys[0].endswith(".parquet")
    }
    with runtime.duckdb() as engine:
        for table in sorted(tables):
            today, *earlier = (_profile(runtime.lake, engine, manifest, table) for manifest in (snapshot, *previous))
            if earlier := [profile for profile in earlier if profile.rows]:
                measurements += _measure(dict(params), table, today, earlier)
    return store_report(output, Report(name=name, results=judge(measurements, dict(params))))


def _profile(lake: Lake, engine: DuckDB, snapshot: Manifest, table: str) -> Profile:
    paths = lake.paths([snapshot], table)
    if not paths:
        return Profile(rows=0, sampled=0, columns={})
    engine.view("snapshot", paths, {})
    types = {row["column_name"]: row["column_type"] for row in engine.rows("DESCRIBE snapshot")}
    numeric = [column for column, kind in types.items() if kind in ("DOUBLE", "FLOAT", "BIGINT", "INTEGER")]
    # A number that is not finite is as good as empty.
    cells = [f"CASE WHEN isfinite({each}) THEN {each} END AS {each}" if each in numeric else each for each in types]
    engine.define("cells", f"SELECT {', '.join(cells)} FROM snapshot")
    rows = engine.rows("SELECT count(*) AS total FROM snapshot")[0]["total"]
    draw_sample(engine, "cells", rows, f"md5_number_lower(CAST({next(iter(types))} AS VARCHAR))")
    return profile_columns(engine, "cells", {column: column.removeprefix("c_") for column in types}, types, numeric)


def _measure(rules: Rules, table: str, today: Profile, earlier: Sequence[Profile]) -> Iterator[Measurement]:
    counts = [profile.rows for profile in earlier]
    # Only a fall counts, since a snapshot grows until its window is full.
    low, _ = usual_range(counts, rules["feature_coverage"].limit)
    message = f"the snapshot's table {table!r} has {today.rows:,} rows, against a usual {median(counts):,.0f}"
    yield Measurement("feature_coverage", today.rows, message, table, low=low, expected=median(counts))
    for column in today.columns if today.sampled else ():
        if holding := [profile for profile in earlier if column in profile.columns and profile.sampled]:
            yield measure_empty("feature_values", rules, column, today, holding)
            yield measure_drift("feature_drift", rules, column, today, holding)
