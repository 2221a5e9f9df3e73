"""The day that each kind of run reads, and what it does about that day's files."""

import pytest

COLUMNS = {"time": "at", "user": "who"}
SETTINGS = {
    "logs": {
        "clicks": {"path": "clicks/{day}.csv", "columns": COLUMNS},
        "conversions": {"path": "conversions/{day}.csv", "columns": COLUMNS},
    },
    "features": {"demand": ["ad"]},
}
MIDNIGHT = "2024-03-05T00:00:00+00:00"
SCHEDULED = {"run_type": "scheduled", "logical_date": MIDNIGHT}


def files(*names):
    return {f"{name}.csv": "at,who,ad\n" for name in names}


@pytest.mark.parametrize(
    ("run", "day"),
    [
        (SCHEDULED, "2024-03-05"),
        ({"run_type": "scheduled", "logical_date": "2024-03-04T19:00:00-05:00"}, "2024-03-05"),
        ({"run_type": "backfill", "logical_date": MIDNIGHT}, "2024-03-05"),
        ({"run_type": "backfill", "logical_date": MIDNIGHT, "day": "2020-01-01"}, "2024-03-05"),
        ({"run_type": "manual", "logical_date": MIDNIGHT}, None),
        ({"run_type": "manual", "logical_date": MIDNIGHT, "day": "2017-11-08"}, "2017-11-08"),
        ({"run_type": "manual", "day": "2017-11-08"}, "2017-11-08"),
        ({"run_type": "asset_triggered", "events": [{}]}, None),
        ({"run_type": "asset_triggered", "events": [{"day": "2024-03-01"}] * 2}, "2024-03-01"),
        ({"run_type": "asset_triggered", "events": [{"day": "2024-03-01"}, {"day": "2024-03-02"}]}, None),
        ({"run_type": "asset_triggered", "events": [{"day": "2024-03-01"}, {}]}, None),
    ],
)
def test_the_day_of_a_run(deployed, run, day):
    assert deployed(SETTINGS)("day_of", **run) == day


def test_a_run_with_no_day_reads_every_source(deployed):
    assert deployed(SETTINGS)("look_for_logs") == ["clicks", "conversions"]


@pytest.mark.slow
def test_a_scheduled_day_waits_for_a_late_log_and_at_last_goes_on_without_it(deployed):
    ask = deployed(SETTINGS, files("clicks/2024-03-05", "conversions/2024-03-04"))
    assert ask("look_for_logs", **SCHEDULED, hours_waited=11) == "waits"
    assert ask("look_for_logs", **SCHEDULED, hours_waited=13) == ["clicks", "conversions"]  # for the 4th's


@pytest.mark.slow
def test_only_a_nightly_run_reads_a_log_for_the_late_files_of_earlier_days(deployed):
    ask = deployed(SETTINGS, files("conversions/2024-02-20"))
    assert ask("look_for_logs", **SCHEDULED) == ["conversions"]
    assert ask("look_for_logs", run_type="backfill", logical_date=MIDNIGHT)[0] == "AirflowSkipException"


def test_a_scheduled_day_fails_when_the_main_log_never_comes(deployed):
    ending = deployed(SETTINGS, files("clicks/2024-03-04"))("look_for_logs", **SCHEDULED, hours_waited=13)
    assert ending == ("AirflowFailException", "the files of clicks for 2024-03-05 did not all come")


@pytest.mark.parametrize(
    ("run", "ending"),
    [
        (SCHEDULED, "AirflowSkipException"),
        ({"run_type": "backfill", "logical_date": "2017-11-09T00:00:00+00:00"}, "AirflowSkipException"),
        ({"day": "2017-11-09"}, "AirflowFailException"),
    ],
)
def test_nothing_waits_for_old_logs_and_only_a_day_asked_for_by_hand_fails(deployed, run, ending):
    assert deployed(SETTINGS, files("clicks/2017-11-08"))("look_for_logs", **run)[0] == ending


def test_with_an_upstream_asset_the_clock_starts_nothing(deployed):
    ask = deployed(SETTINGS | {"airflow": {"upstream_asset": "raw"}}, files("clicks/2024-03-05"))
    assert ask("look_for_logs", **SCHEDULED)[0] == "AirflowSkipException"
    assert ask("look_for_logs", run_type="backfill", logical_date=MIDNIGHT) == ["clicks"]
