"""A/B tests and business metrics: verdicts, lifts, the efficiency histogram and the lag curve."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.ticker import NullLocator

from installcast.attribution import LagCurve
from installcast.experiments import METRIC_NAMES, Analysis, Comparison, EfficiencyBin, Lift
from installcast.experiments.analysis import ANALYSES, read_analysis
from installcast.lake import Project
from installcast.reports import charts
from installcast.reports.formats import number, percent
from installcast.reports.view import View
from installcast.schema.days import day_key

_CAMPAIGNS_LISTED = 100
_COSTS = ("cpi", "cpc")
_COLOURS = {"passed": charts.GREEN, "failed": charts.RED, "unclear": charts.GREY}
_DURATIONS = {60: "1 min", 600: "10 min", 3600: "1 h", 21_600: "6 h", 86_400: "1 d", 604_800: "7 d", 2_592_000: "30 d"}


def experiments(project: Project) -> View:
    stored = project.lake.as_of(ANALYSES.path())
    if stored is None:
        return View("experiments", {"analysis": None})
    analysis = read_analysis(project, stored)
    content = {
        "analysis": analysis,
        "planned": stored.settings["expected_shares"],
        "written": _written,
        "names": METRIC_NAMES,
        "tone": _tone,
        "lift_charts": {each.bucket: _lifts(each) for each in analysis.comparisons if each.vertical is None},
        "charts": _traffic_charts(analysis),
        "campaigns": analysis.campaigns[:_CAMPAIGNS_LISTED],
    }
    return View("experiments", content, day_key(analysis.day))


def _written(metric: str, value: float | None) -> str:
    """In the unit of the metric's name, and happy spend for a thousand rows."""
    if metric in ("ctr", "cvr", "yield_rate"):
        return percent(value)
    return number(1000 * value if value and metric in ("cpm", "happy_spend") else value)


def _tone(lift: Lift) -> str:
    if lift.direction == "unclear":
        return "unclear"
    return "passed" if (lift.direction == "down") == (lift.metric in _COSTS) else "failed"


def _lifts(comparison: Comparison) -> Markup | None:
    rows = [
        (METRIC_NAMES[lift.metric], lift.lift, lift.low, lift.high, _COLOURS[_tone(lift)])
        for lift in comparison.lifts
        if lift.lift is not None
    ]
    return charts.intervals(rows, percent) if rows else None


def _traffic_charts(analysis: Analysis) -> dict[str, Markup]:
    drawn = {}
    bins = [each for each in analysis.histogram if each.bucket is None]
    if any(each.campaigns for each in bins):
        for figure in ("campaigns", "spend"):
            drawn[f"{figure.capitalize()} by efficiency"] = _histogram(bins, figure, analysis.tolerance)
    if analysis.lag and analysis.lag.seconds[-1] > min(_DURATIONS):
        drawn["Share of installs reported"] = _lag(analysis.lag)
    return drawn


def _histogram(bins: Sequence[EfficiencyBin], figure: str, tolerance: float) -> Markup:
    axes, places = charts.new_chart("CPI over its target", size=(4.2, 2.6)), np.arange(len(bins))
    observed, projected = ([getattr(each, name) for each in bins] for name in (figure, f"projected_{figure}"))
    axes.bar(places + 0.3, observed, 0.4, color=charts.BLUE, label="observed")
    axes.bar(places + 0.7, projected, 0.4, color=charts.ORANGE, label="projected")
    limit = min(range(len(bins)), key=lambda place: abs(bins[place].low - 1 - tolerance))
    axes.axvspan(0, limit, color=charts.GREEN, alpha=0.12, linewidth=0, zorder=0, label="happy")
    axes.set_xticks([*places, len(bins)], [*(number(each.low, 3) for each in bins), "∞"])
    axes.set_xlim(0, len(bins))
    axes.locator_params("y", integer=figure == "campaigns")
    return charts.to_svg(axes, legend=True)


def _lag(lag: LagCurve) -> Markup:
    axes = charts.new_chart("time since the click", percent, size=(4.2, 2.6))
    seconds = np.geomspace(min(_DURATIONS), lag.seconds[-1], 120)
    axes.plot(seconds, lag.reported_by(seconds), color=charts.BLUE)
    axes.set_xscale("log")
    axes.set_xticks(list(_DURATIONS), list(_DURATIONS.values()))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set(xlim=(seconds[0], 1.3 * seconds[-1]), ylim=(0, 1.03))
    axes.set_yticks(np.linspace(0, 1, 5))
    return charts.to_svg(axes)
