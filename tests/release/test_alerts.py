import json

import numpy as np
import pytest

from installcast.lake import Step
from installcast.metrics import Metrics
from installcast.quality import HISTORY_CHECKS, Report, Result
from installcast.quality.results import store_report
from installcast.release import GateResult, MonitoringResult, model_record, monitoring_results
from installcast.release.alerts import alerts_through, left_out_days, reason_to_hold, shift_start, standing_alerts
from installcast.release.records import MONITORING
from installcast.schema.days import shift
from installcast.schema.errors import InputError
from installcast.tasks.gate import gate
from installcast.tasks.monitor import monitor
from installcast.tasks.promote import promote
from installcast.tasks.release import release
from installcast.tasks.run import prepare, read_files
from installcast.tasks.train import plan_training
from tests.commands.network import command
from tests.release.shop import DAYS, configure, gate_result, retrain, state, stored_files, write_day

FALL = -0.7  # in the log odds, which is about a third of the clicks


def day(number):
    return shift(DAYS[0], number)


def monitored(tmp_path, days, vertical="global"):
    """A project with stored results. Each day is a bias, the gate that failed if any, and the champion."""
    project = configure(tmp_path)
    for number, (bias, failed, version) in enumerate(days):
        gates = [
            GateResult(gate=name, task="ctr", outcome="failed" if name == failed else "passed", value=bias, **WORDS)
            for name in ("bias", "slices")
        ]
        result = MonitoringResult(
            day=day(number), vertical=vertical, version=version, task="ctr", metrics=METRICS, gate_results=gates
        )
        facts = {"results": [result.model_dump(mode="json")]}
        project.lake.ensure(Step(MONITORING.path(), str(day(number)), lambda out, to=facts: out.facts.update(to)))
    return project


WORDS, METRICS = {"limit": "", "reason": ""}, Metrics.of(np.array([0, 1]), np.array([0.2, 0.8]), np.ones(2))
SOUND, FEW, MANY, SLICE = (1.0, None, "a"), (1.6, "bias", "a"), (0.6, "bias", "a"), (1.1, "slices", "a")
NOT_SURELY_FEW, FEW_FOR_THE_NEXT = (1.4, None, "a"), (1.6, "bias", "b")


@pytest.mark.parametrize(
    ("days", "held", "left_out", "shifted"),
    [
        ([SOUND, NOT_SURELY_FEW], [], [], None),
        ([SOUND, FEW, SOUND], [1], [1], None),
        ([FEW, FEW, SOUND, FEW], [0, 1, 3], [0, 1, 3], None),
        ([SOUND, FEW, FEW, FEW, FEW], [1, 2], [], 1),
        ([FEW, NOT_SURELY_FEW, FEW], [0, 1], [], 0),
        ([FEW, FEW, MANY], [0, 1, 2], [0, 1, 2], None),
        ([SLICE, SLICE, SLICE, FEW], [0, 1, 3], [3], 0),
        ([FEW, FEW, FEW, FEW_FOR_THE_NEXT], [0, 1, 3], [3], 0),
    ],
)
def test_a_fault_ends_and_a_shift_lasts(tmp_path, days, held, left_out, shifted):
    project, count = monitored(tmp_path, days), len(days)
    assert [at for at in range(count) if reason_to_hold(standing_alerts(project, day(at)), "news")] == held
    assert left_out_days(project, "ctr", day(count)) == list(map(day, left_out))
    assert left_out_days(project, "cvr", day(count)) == []
    assert shift_start(alerts_through(project, day(count)), "news", "ctr") == (
        None if shifted is None else day(shifted)
    )


@pytest.mark.parametrize(("orphaned", "is_shift"), [([1, 2, 3], False), ([0, 1, 2, 3], True)])
def test_what_lasts_is_no_shift_if_orphans_came_with_it(tmp_path, orphaned, is_shift):
    project = monitored(tmp_path, [SOUND, FEW, FEW, FEW])
    result = Result(check="orphans", severity="warn", passed=False, message="40% name no click")

    def check(output):
        output.facts = store_report(output, Report(name="conversions", results=[result])).model_dump()

    for number in orphaned:
        project.lake.ensure(Step(HISTORY_CHECKS.path("impressions"), str(day(number)), check))
    (alert,) = alerts_through(project, day(3))
    assert (alert.is_shift, "rows seem to be lost (40% name no click)" in alert.describe()) == (is_shift, not is_shift)


def test_an_alert_on_one_vertical_holds_no_other(tmp_path):
    project = monitored(tmp_path, [FEW], "games")
    assert [bool(reason_to_hold(standing_alerts(project), name)) for name in ("games", "global")] == [True, False]
    assert left_out_days(project, "ctr", day(1)) == []


def arrive(project, folder, number, change=0.0):
    write_day(folder, day(number), change)
    read_files(project)
    prepare(project)


def daily(project, number):
    """As the training DAG does it. Returns the record and what became of it."""
    plan_training(project, day(number))
    version = gate(project, "global", day(number))["version"]
    return model_record(project, version), promote(project, "global", day(number))["action"]


@pytest.fixture
def alerted(project, folder):
    """A champion of the third day, and a fourth day that lacks a third of its clicks."""
    retrain(project, 2)
    arrive(project, folder, 3, FALL)
    return project


@pytest.mark.slow
def test_an_alert_is_listed_and_holds_every_vertical_until_it_is_accepted(alerted):
    config, champion = alerted.settings.file, state(alerted).champion
    code, output, _ = command("run", config, "--json")
    summary, files = json.loads(output), stored_files(alerted)
    assert (code, state(alerted).champion) == (0, champion)
    assert {model["release"]["action"] for model in summary["models"]} == {"kept"}
    assert f"accept CONFIG --day {day(3)}" in summary["alerts"][0]
    assert json.loads(command("status", config, "--json")[1])["alerts"] == summary["alerts"]
    assert (command("run", config, "--fail-on-alert")[0], stored_files(alerted)) == (1, files)

    assert command("accept", config, "--day", str(day(3)), "--reason", "a holiday")[0] == 0
    assert command("run", config, "--fail-on-alert")[0] == 0
    assert (state(alerted).champion.day, left_out_days(alerted, "ctr", day(4))) == (day(3), [])


def test_a_held_candidate_cannot_be_approved(alerted, folder):
    project = configure(folder, release={"promotion": "approval"}, training={"split": "row"})
    record, action = daily(project, 3)
    assert (record.accepted, action) == (True, "kept")
    with pytest.raises(InputError, match="an alert on CTR of global holds promotion"):
        release(project, "approve", "global", record.version, actor="ops", reason="looks fine")


@pytest.mark.slow
def test_a_sound_day_ends_the_hold_and_the_bad_one_stays_out_until_its_file_is_mended(alerted, folder):
    arrive(alerted, folder, 4)  # no run has seen the bad day
    record, action = daily(alerted, 4)
    assert (action, monitor(alerted)["alerts"]) == ("promoted", [])
    assert [str(day(3)) in record.candidate.tasks[task].days for task in ("ctr", "cvr")] == [False, True]
    arrive(alerted, folder, 3)
    assert str(day(3)) in daily(alerted, 4)[0].candidate.tasks["ctr"].days


@pytest.mark.slow
def test_the_models_follow_a_shift_from_its_third_day(alerted, folder):
    for number in (4, 5, 6, 7):
        write_day(folder, day(number), FALL)
    arrive(alerted, folder, 3, FALL)
    runs = [daily(alerted, number) for number in (4, 5, 6)]
    assert [action for _, action in runs] == ["kept", "promoted", "promoted"]
    assert len(runs[-1][0].candidate.tasks["ctr"].days) == 7
    assert gate_result(runs[-1][0], "refit", "ctr").outcome == "passed"
    assert monitor(alerted)["alerts"] == []
    biases = [each.metrics.bias for each in monitoring_results(alerted) if each.task == "ctr"]
    assert min(biases[:3]) > 1.4
    assert biases[3:] == pytest.approx([1, 1], abs=0.06)
