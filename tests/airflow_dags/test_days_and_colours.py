"""Which days a backfill runs, and when the features DAG is red."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from tests.airflow_dags.tiny import SETTINGS


@pytest.mark.parametrize("zone", ["UTC", "America/Los_Angeles", "Pacific/Honolulu", "Asia/Kathmandu", "NZ"])
def test_a_backfill_from_the_form_runs_the_days_picked_also_over_a_change_to_summer_time(deployed, zone):
    picked = (datetime.fromisoformat(time) for time in ("2026-03-06T00:00", "2026-03-10T23:59:59.999"))
    sent = [time.replace(tzinfo=ZoneInfo(zone)).astimezone(UTC).isoformat() for time in picked]
    assert deployed(SETTINGS)("backfill_days", *sent) == ("2026-03-06T00:00", "2026-03-10T23:59")


def test_a_backfill_with_times_of_its_own_is_left_alone(deployed):
    times = ("2026-03-06T18:00", "2026-03-10T18:00")
    assert deployed(SETTINGS)("backfill_days", *(f"{time}:00Z" for time in times)) == times


def test_features_fail_for_a_blocked_day_that_is_new_or_read_again_or_the_newest(deployed):
    ask, before = deployed(SETTINGS), "2026-03-09T01:00:00"
    previous = {"covers": before, "blocked": [{"day": day} for day in ("02", "03", "09")], "days": ["03"]}
    ingestions = {"2026-03-10T01:00:00": {"days": ["02"]}, before: {"days": ["03"]}}
    failures = ask("features_failures", ingestions, previous, ["02", "03", "04", "09"], "09")
    assert failures == {"02": True, "04": False, "09": True}


def test_a_candidate_is_asked_about_again_only_if_no_question_is_open(deployed):
    earlier = {"open": "running", "about to open": "queued", "lost": "failed"}
    assert deployed(SETTINGS)("versions_to_ask", [*earlier, "new", "new"], earlier) == ["lost", "new"]


def test_a_run_with_nothing_new_is_skipped_unless_that_would_hide_a_failure(deployed):
    ask, time = deployed(SETTINGS), "2026-03-09T01:00:00"
    given = {time: {"days": ["03"]}}, {"covers": time, "blocked": [{"day": "03"}], "days": ["03"]}, ["03"], "09"
    assert ask("features_failures", *given) == "AirflowSkipException"
    assert ask("features_failures", *given, previous_failed=True) == {"03": True}
