"""Checks on a synthesized feature: whether its snapshot covers as many keys, with the same spread of values."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median

from installcast.lake import Manifest, Output, Project, Step
from installcast.lake.engine import DuckDB
from installcast.quality.comparisons import measure_drift, measure_empty
from installcast.quality.noise import usual_range
from installcast.quality.overrides import FEATURE_CHECKS
from installcast.quality.profiling import draw_sample, profile_columns
from installcast.quality.results import Profile, store_report
from installcast.quality.suite import Measurement, judge

_CHECKS = ("feature_coverage", "feature_values", "feature_drift")


def feature_check_step(project: Project, name: str, snapshot: Manifest, previous: Sequence[Manifest]) -> Step:
    """Compare a snapshot with a few before it, each of which is read: three are enough for a median."""
    return Step(
        kind=f"{FEATURE_CHECKS}/{snapshot.key}",  # by day, so that one listing finds all of a day's features
        key=name,
        build=partial(_build, project, name, snapshot, previous),
        inputs=[snapshot, *previous],
        settings={check: project.settings.quality.rule(check) for check in _CHECKS},
    )


def _build(project: Project, name: str, snapshot: Manifest, previous: Sequence[Manifest], output: Output) -> None:
    measurements: list[Measurement] = []
    tables = {
        table
        for manifest in (snapshot, *previous)
        for table, keys in manifest.files.items()
        if keys and keys[0].endswith(".parquet")
    }
    with project.duckdb() as engine:
        for table in sorted(tables):
            today, *earlier = (_profile(project, engine, manifest, table) for manifest in (snapshot, *previous))
            if earlier := [profile for profile in earlier if profile.rows]:
                measurements += _measure(project, table, today, earlier)
    store_report(output, name, judge(measurements, project.settings.quality))


def _profile(project: Project, engine: DuckDB, snapshot: Manifest, table: str) -> Profile:
    paths = project.lake.paths([snapshot], table)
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


def _measure(project: Project, table: str, today: Profile, earlier: Sequence[Profile]) -> Iterator[Measurement]:
    quality, counts = project.settings.quality, [profile.rows for profile in earlier]
    # Only a fall counts, since a snapshot grows until its window is full.
    low, _ = usual_range(counts, quality.rule("feature_coverage").limit)
    message = f"the snapshot's table {table!r} has {today.rows:,} rows, against a usual {median(counts):,.0f}"
    yield Measurement("feature_coverage", today.rows, message, table, low=low, expected=median(counts))
    for column in today.columns if today.sampled else ():
        if holding := [profile for profile in earlier if column in profile.columns and profile.sampled]:
            yield measure_empty("feature_values", quality, column, today, holding)
            yield measure_drift("feature_drift", quality, column, today, holding)
