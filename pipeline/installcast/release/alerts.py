"""What follows from the days on which monitoring failed: promotion is held, and rows are left out of training.

One day cannot show whether the logs broke or the market moved, so both wait. A fault ends, and its days stay out of
training. What lasts for `release.shift_days` is a shift of the market, and the models follow it,
unless another log shows that rows were lost.

All of this is worked out from stored monitoring results and overrides, so there is no state to fall out of step.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date

from installcast.lake import ADMITTED, Manifest, Project
from installcast.quality import day_results, overrides
from installcast.registry import ReleaseLog
from installcast.release.records import MONITORING, GateResult, MonitoringResult
from installcast.schema.days import UNDATED, day_key, shift
from installcast.schema.roles import GLOBAL, Task

NEW_CAMPAIGNS = "alert/new_campaigns"  # what an acceptance names


@dataclass(frozen=True)
class Alert:
    """Days in a row on which one task of a vertical failed monitoring in the same way."""

    vertical: str
    task: Task
    days: tuple[date, ...]
    findings: tuple[GateResult, ...]  # the newest
    version: str | None = None  # of the champion; None for new campaigns, which need none
    direction: int = 0  # 1 where it expected too many positives overall, -1 too few
    is_shift: bool = False
    lost_rows: str | None = None  # why it is no shift, though it has lasted
    accepted: tuple[date, ...] = ()

    @property
    def key(self) -> str:
        """What an acceptance names."""
        return f"alert/{self.vertical}/{self.task}" if self.version else NEW_CAMPAIGNS

    @property
    def doubted(self) -> tuple[date, ...]:
        """The days that are neither accepted nor part of a shift."""
        return () if self.is_shift else tuple(day for day in self.days if day not in self.accepted)

    @property
    def consequence(self) -> str:
        if self.is_shift:
            return f"It has lasted since {day_key(self.days[0])}, so it is taken as a shift and the models follow it"
        until = "a later day is sound, or it has lasted `release.shift_days`" if self.version else "that is mended"
        if self.lost_rows:
            until = f"a later day is sound, since rows seem to be lost ({self.lost_rows})"
        accept = f"`installcast accept CONFIG --day {day_key(self.days[-1])} --reason TEXT`"
        return f"Promotion is held until {until}; if the logs are right, {accept}"

    def describe(self) -> str:
        subject = f"champion {self.version} on " if self.version else ""
        findings = "; ".join(each.describe() for each in self.findings)
        return f"{self.vertical}: {subject}{day_key(self.days[-1])}: {findings}. {self.consequence}"


def alerts_through(project: Project, day: date) -> list[Alert]:
    """Those of the training window that ends on `day`, ended or not, as they stood on that day. Oldest first."""
    settings = project.settings
    first = shift(day, -settings.training.window_days - settings.release.shift_days)
    monitored = [each for each in project.lake.between(MONITORING.path(), first, day) if not _blocked(project, each)]
    series: dict[tuple[str, Task], list[MonitoringResult]] = {}
    for result in (result for manifest in monitored for result in MONITORING.result(manifest).results):
        series.setdefault((result.vertical, result.task), []).append(result)
    found = [alert for results in series.values() for alert in _alerts_of(project, results)]
    for manifest in monitored:
        failed = (each for each in MONITORING.result(manifest).new_campaigns if each.outcome == "failed")
        found += [Alert(GLOBAL, each.task, (manifest.day,), (each,)) for each in failed if each.task]
    decided = overrides(project) if found else []

    def with_acceptances(alert: Alert) -> Alert:
        spans = [(each.first, each.last) for each in decided if alert.key in each.accepts]
        return replace(alert, accepted=tuple(day for day in alert.days if any(a <= day <= b for a, b in spans)))

    return sorted(map(with_acceptances, found), key=lambda alert: (alert.days[0], alert.vertical, alert.task))


def alerts_doubting(project: Project, day: date) -> list[Alert]:
    """Those that keep `day` in doubt, as they stand now."""
    return [each for each in alerts_through(project, max(day, newest_monitored(project))) if day in each.doubted]


def standing_alerts(project: Project, day: date | None = None) -> list[Alert]:
    """Those that reach `day`, by default the newest that was monitored. A shift stands until its champion goes."""
    day, log = day or newest_monitored(project), ReleaseLog(project.lake)
    reaching = (each for each in alerts_through(project, day) if each.days[-1] == day and day not in each.accepted)
    return [each for each in reaching if not each.is_shift or log.state(each.vertical).is_champion(each.version or "")]


def reason_to_hold(alerts: Sequence[Alert], vertical: str) -> str | None:
    """Given the standing alerts of a candidate's day. Every vertical's model builds on the global one's rows."""
    holding = (alert for alert in alerts if alert.vertical in (GLOBAL, vertical) and not alert.is_shift)
    if alert := next(holding, None):
        return f"an alert on {alert.task.upper()} of {alert.vertical} holds promotion; see `installcast status`"
    return None


def left_out_days(project: Project, task: Task, day: date) -> list[date]:
    """The days that the examples as of `day` do without. Monitoring `day` reads those, so it can have no say."""
    if day == UNDATED:
        return []
    alerts = _bearing_on(alerts_through(project, shift(day, -1)), GLOBAL, task)
    doubted = (each for alert in alerts for each in alert.doubted)
    return sorted(each for each in doubted if (day - each).days < project.settings.training.window_days)


def shift_start(alerts: Sequence[Alert], vertical: str, task: Task) -> date | None:
    """The first day of the newest shift that bears on the vertical."""
    return max((each.days[0] for each in _bearing_on(alerts, vertical, task) if each.is_shift), default=None)


def accepted_days(alerts: Sequence[Alert], vertical: str, task: Task) -> list[date]:
    return sorted({day for alert in _bearing_on(alerts, vertical, task) for day in alert.accepted})


def campaigns_accepted_through(project: Project, day: date) -> date | None:
    accepting = (each.last for each in overrides(project) if NEW_CAMPAIGNS in each.accepts)
    return max((each for each in accepting if each <= day), default=None)


def newest_monitored(project: Project) -> date:
    stored = (project.lake.manifest(MONITORING.path(), day) for day in reversed(project.lake.days(MONITORING.path())))
    return next((each.day for each in stored if each and not _blocked(project, each)), UNDATED)


def _blocked(project: Project, monitoring: Manifest) -> bool:
    """A day may be blocked after it was monitored, when its files come again."""
    admitted = project.lake.manifest(ADMITTED.path(project.settings.main_name), monitoring.day)
    return admitted is not None and ADMITTED.result(admitted).blocked


def _bearing_on(alerts: Sequence[Alert], vertical: str, task: Task) -> list[Alert]:
    return [each for each in alerts if each.version and each.vertical in (GLOBAL, vertical) and each.task == task]


def _alerts_of(project: Project, results: Sequence[MonitoringResult]) -> Iterator[Alert]:
    """From the results of one vertical and task, oldest first."""
    release, alert = project.settings.release, None
    for result in results:
        failed = tuple(each for each in result.gate_results if each.outcome == "failed")
        bias = next((each for each in result.gate_results if each.gate == "bias"), None)
        leaning = _direction(bias, release.gates.max_bias)
        direction = leaning if bias in failed else 0
        if alert and _continues(alert, result, bool(failed), leaning, direction):
            days, findings = (*alert.days, result.day), failed or tuple(filter(None, [bias]))
            alert = replace(alert, days=days, findings=findings, version=result.version)
        else:
            yield from filter(None, [alert])
            started = Alert(result.vertical, result.task, (result.day,), failed, result.version, direction)
            alert = started if failed else None
        if alert and not alert.is_shift and len(alert.days) >= release.shift_days:
            lost = _new_orphans(project, alert.days)
            alert = replace(alert, is_shift=lost is None, lost_rows=lost)
    yield from filter(None, [alert])


def _new_orphans(project: Project, days: Sequence[date]) -> str | None:
    """A lost click leaves its install behind, unlike one that never happened. Some logs always have orphans."""

    def orphans(day: date) -> dict[str, str]:
        results = ((report.name, result) for report in day_results(project, day) for result in report.results)
        return {name: result.message for name, result in results if result.check == "orphans" and not result.passed}

    usual = orphans(shift(days[0], -1))
    return next((message for name, message in orphans(days[-1]).items() if name not in usual), None)


def _continues(alert: Alert, result: MonitoringResult, failed: bool, leaning: int, direction: int) -> bool:
    if alert.is_shift and result.version != alert.version and alert.direction:
        return False  # this champion has the new level, so what it meets is news
    if direction:
        return direction == alert.direction
    # A day that is as far off, only not surely, does not show that the fault has ended.
    return failed or (leaning != 0 and leaning == alert.direction)


def _direction(bias: GateResult | None, limit: float) -> int:
    if bias is None or bias.value is None:  # it has no value where there is no positive
        return int(bias is not None and bias.outcome == "failed")
    return (bias.value > limit) - (bias.value < 1 / limit)
