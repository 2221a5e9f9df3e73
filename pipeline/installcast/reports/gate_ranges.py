"""A gate's interval against its limit, as positions on one line."""

import math
from typing import NamedTuple

from installcast.lake import Project
from installcast.release.records import GATES, GateResult, ModelRecord

Limits = tuple[float, float]


class Range(NamedTuple):
    """In percent of the line's width."""

    allowed: Limits
    interval: Limits
    value: float
    beyond: bool  # the estimate lies outside the limit


def gate_ranges(project: Project, record: ModelRecord) -> list[tuple[GateResult, Range | None]]:
    """With the limits that the record was judged by."""
    stored = project.lake.manifest(GATES.path(), record.version)
    assert stored is not None
    gates = stored.settings["gates"]
    factors = {"bias": gates["max_bias"], **dict.fromkeys(("slices", "revenue"), gates["max_slice_bias"])}
    increases = dict.fromkeys(("champion", "production", "refit"), gates["max_loss_increase"])
    increases["overfit"] = record.lineage.settings["training"]["max_overfit"]

    def place(result: GateResult) -> Range | None:
        if result.value is None or result.interval is None:
            return None
        figures = [result.value, *result.interval]
        if result.gate in factors and min(figures) > 0:
            limit = math.log(factors[result.gate])
            return _range((-limit, limit), [math.log(each) for each in figures])
        if result.gate in increases:
            return _range((-math.inf, increases[result.gate]), figures)
        least = -gates["max_loss_increase"] if result.task == "value" else gates["min_gain"]
        return _range((least, math.inf), figures) if result.gate == "constant" else None

    return [(result, place(result)) for result in record.gate_results]


def _range(limits: Limits, figures: list[float]) -> Range:
    shown = [each for each in (*limits, *figures) if math.isfinite(each)]
    margin = 0.15 * (max(shown) - min(shown)) or 1
    left, width = min(shown) - margin, max(shown) - min(shown) + 2 * margin
    low, high, value, start, end = (
        round(min(max(100 * (each - left) / width, 0), 100), 1) for each in (*limits, *figures)
    )
    return Range((low, high), (start, end), value, not limits[0] <= figures[0] <= limits[1])
