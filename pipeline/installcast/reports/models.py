"""The candidates and releases, and one model: gates, calibration, step 1 against step 2, tuning and the N1 curve."""

from collections.abc import Sequence
from typing import Any

from markupsafe import Markup
from matplotlib.ticker import NullLocator

from installcast.lake import Project
from installcast.metrics import CalibrationBin
from installcast.model.candidate import TrainedTask, Trial
from installcast.registry import ReleaseLog, VerticalState
from installcast.registry.n1_curve import N1Curve
from installcast.release import model_record, model_records, monitoring_results
from installcast.release.standing import standing, task_records
from installcast.reports import charts
from installcast.reports.formats import number, percent
from installcast.reports.gate_ranges import gate_ranges
from installcast.reports.view import NoSuchPageError, View

_LISTED = 100


def models(project: Project) -> View:
    log = ReleaseLog(project.lake)
    states = log.states()
    content = {
        "records": [
            (each, standing(project, states.get(each.vertical, VerticalState()), each), task_records(project, each))
            for each in model_records(project, limit=_LISTED)
        ],
        "releases": log.history()[::-1][:_LISTED],
        "listed": _LISTED,
    }
    return View("models", content)


def model(project: Project, version: str) -> View:
    record = model_record(project, version)
    if record is None:
        raise NoSuchPageError(
            f"no model {version[:100]!r} has been through the gates; the models page lists those that have"
        )
    log, origins = ReleaseLog(project.lake), task_records(project, record)
    known = {task: origin for task, origin in origins.items() if origin}
    monitored = [result for result in monitoring_results(project) if result.version == version]
    content = {
        "record": record,
        "now": standing(project, log.state(record.vertical), record),
        "origins": origins,
        "gates": {each.version: gate_ranges(project, each) for each in (record, *known.values())},
        "charts": {task: _fit_charts(origin.candidate.tasks[task]) for task, origin in known.items()},
        "monitored": {task: [result for result in monitored if result.task == task] for task in origins},
        "n1_chart": _n1_curve(record.n1) if record.n1 and record.n1.curve else None,
        "releases": [entry for entry in log.history()[::-1] if entry.version == version],
    }
    return View("model", content, version)


def _fit_charts(trained: TrainedTask) -> dict[str, Markup]:
    drawn = {}
    if trained.calibration:
        drawn["Calibration: observed rate"] = _calibration(trained.calibration)
    if len(trained.penalties) > 1 and trained.test.positives:
        drawn["Gain in log loss over a constant"] = _steps(trained)
    if trained.trials:
        drawn["Tuning: held-out log loss"] = _tuning(trained.trials)
    return drawn


def _calibration(bins: Sequence[CalibrationBin]) -> Markup:
    axes = charts.new_chart("predicted rate", percent)
    predicted, observed = [each.predicted for each in bins], [each.observed for each in bins]
    top = 1.05 * max(*predicted, *observed)
    axes.plot([0, top], [0, top], "--", color=charts.GREY, linewidth=1, label="perfect")
    axes.plot(predicted, observed, "o-", color=charts.BLUE, label="a tenth of the rows")
    axes.locator_params("x", nbins=4)
    axes.xaxis.set_major_formatter(charts.ticks(percent))
    return charts.to_svg(axes, legend=True)


def _steps(trained: TrainedTask) -> Markup:
    axes = charts.new_chart(y_format=percent)
    gains = [1 - (each.log_loss or 0) / (each.constant_log_loss or 1) for each in (trained.step_1, trained.test)]
    bars = axes.bar(["step 1 alone", "steps 1 and 2"], gains, color=[charts.BLUE, charts.ORANGE], width=0.5)
    axes.bar_label(bars, [percent(gain) for gain in gains], padding=2)
    axes.margins(x=0.2, y=0.15)
    return charts.to_svg(axes)


def _tuning(trials: Sequence[Trial]) -> Markup:
    axes = charts.new_chart("L2 penalty (\N{MULTIPLICATION SIGN} is one for each field)")
    for step, colour in ((1, charts.BLUE), (2, charts.ORANGE)):
        own = [trial for trial in trials if trial.step == step]
        for number_of_path, l1 in enumerate(dict.fromkeys(trial.l1 for trial in own)):
            path = [trial for trial in own if trial.l1 == l1 and not trial.per_field]
            axes.plot(*_points(path), ".-", color=colour, label=None if number_of_path else f"step {step}")
        axes.plot(*_points([trial for trial in own if trial.per_field]), "x", color=colour)
    chosen = [trial for trial in trials if trial.chosen]
    axes.plot(*_points(chosen), "o", color=charts.GREEN, fillstyle="none", markersize=10, label="chosen")
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(charts.ticks(number))
    axes.xaxis.set_minor_locator(NullLocator())
    return charts.to_svg(axes, legend=True)


def _points(trials: Sequence[Trial]) -> list[Any]:
    return [charts.values([trial.l2 for trial in trials]), charts.values([trial.log_loss for trial in trials])]


def _n1_curve(n1: N1Curve) -> Markup:
    axes = charts.new_chart("share of the ads that step 2 scores", percent, size=(5.6, 2.3))
    shares, served, by_step_1 = zip(*((each.share, each.kept, each.kept_by_step_1) for each in n1.curve), strict=True)
    axes.plot(shares, by_step_1, ".-", color=charts.BLUE, label="shortlisted by step 1 alone")
    axes.plot(shares, served, "--", color=charts.ORANGE, label="as served")
    axes.set(ylim=(0, 1.05), yticks=[0, 0.25, 0.5, 0.75, 1])
    axes.xaxis.set_major_formatter(charts.ticks(percent))
    return charts.to_svg(axes, legend=True)
