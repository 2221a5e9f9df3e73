"""The checks that a day's funnel answers: whether the conversions that earned a label got one."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

from installcast.config.quality import Rules
from installcast.lake.engine import DuckDB
from installcast.quality.checked_rows import sample_rows
from installcast.quality.funnel.result import IS_UNMATCHED, Funnel
from installcast.quality.funnel.segments import explained_by_missing_ids
from installcast.quality.funnel.sources import FunnelSources
from installcast.quality.measurements import Measurement
from installcast.quality.orphans import measure_orphans, measure_too_early
from installcast.quality.sampling_noise import count_ceiling

# The conversion says that an ad earned it, and its click should be in the log.
_OURS = f"claimed AND status <> 'click_not_logged' AND (status IN ('credited', 'duplicate', 'late') OR {IS_UNMATCHED})"
_LARGE_SEGMENT = 0.1  # of the clicks


def measure_funnel(
    rules: Rules, engine: DuckDB, sources: FunnelSources, funnel: Funnel, headers: Mapping[str, str]
) -> Iterator[Measurement]:
    """`engine` holds the table `funnel`, and `headers` names its columns as the user does."""
    samples = partial(sample_rows, engine, "funnel", headers)
    ours, unmatched, undated = engine.rows(
        f"""SELECT count(*), count(*) FILTER ({IS_UNMATCHED}),
                count(*) FILTER (status = 'unknown_click_id' AND touch_time IS NULL) FROM funnel WHERE {_OURS}"""
    )[0].values()
    explained = min(unmatched - undated, math.ceil(explained_by_missing_ids(funnel)))
    ours, unmatched = ours - explained, unmatched - explained
    hints = "".join(f"; {hint}" for hint in funnel.hints[:2])
    window = math.ceil(sources.rules.window_days)
    held = (manifest.day for manifest in sources.clicks if manifest.files.get("events"))
    click_days = [day for day in held if (sources.day - day).days <= window]
    orphaned = partial(samples, f"{_OURS} AND {IS_UNMATCHED}")
    if ours:
        early = funnel.conversions.get("before_click", 0)
        found = measure_orphans(rules, "conversions", unmatched - early, ours, sources.day, click_days, window)
        yield from (each.with_samples(orphaned, hints) for each in found)
        with_click = partial(sample_rows, engine, "funnel", {**headers, "click_time": "click time"})
        too_early = measure_too_early(rules, "conversions", early, ours)
        yield too_early.with_samples(partial(with_click, "status = 'before_click'"))
    # Until the log spans a window, a click id that it lacks may be from a day that it lacks.
    certain = unmatched if len(click_days) > window else unmatched - undated
    lost, credited = max([certain, *funnel.near_misses.values()]), funnel.conversions.get("credited", 0)
    if lost or credited:
        message = f"{lost:,} of the {lost + credited:,} conversions that clicks earned are credited to none{hints}"
        high = count_ceiling(rules["unmatched_conversions"].limit, lost + credited) / (lost + credited)
        shown = partial(samples, IS_UNMATCHED)
        yield Measurement("unmatched_conversions", lost / (lost + credited), message, high=high, samples=shown)
        yield from (each.with_samples(shown, hints) for each in _measure_segments(rules, funnel))
    if funnel.clicks:
        yield _measure_missing_ids(rules, funnel)


def _measure_segments(rules: Rules, funnel: Funnel) -> Iterator[Measurement]:
    missing, credited, message = 0.0, funnel.conversions.get("credited", 0), "no field's value lacks its conversions"
    if lacking := [segment for segment in funnel.segments if segment.missing]:
        worst, others = lacking[0], ", ".join(segment.name for segment in lacking[1:4])
        missing = worst.missing
        message = (
            f"{worst.name} has {worst.clicks:,} recent clicks and {worst.credited:,} conversions, where the field's"
            f" other values would have {worst.expected:,.0f}, while {funnel.unmatched:,} conversions match no click"
            + (f"; the same holds for {others}" if others else "")
        )
    share = missing / (missing + credited) if missing else 0
    for check in ("segment_orphans", "segment_unjoinable"):
        yield Measurement(check, share, message, high=rules[check].limit)


def _measure_missing_ids(rules: Rules, funnel: Funnel) -> Measurement:
    """The model learns nothing of a large segment whose clicks have no id, however few they are of the whole."""
    counts = {"clicks": (funnel.clicks_without_id, funnel.clicks)} | {
        f"recent clicks with {each.name}": (each.without_id, each.without_id + each.clicks)
        for each in funnel.segments
        if each.without_id > _LARGE_SEGMENT * funnel.clicks
    }
    name, (without_id, clicks) = max(counts.items(), key=lambda item: item[1][0] / item[1][1])
    return Measurement(
        "clicks_without_id",
        without_id / clicks,
        f"{without_id:,} of {clicks:,} {name} have no id to match by, and are left out of CVR training",
        high=count_ceiling(rules["clicks_without_id"].limit, clicks) / clicks,
    )
