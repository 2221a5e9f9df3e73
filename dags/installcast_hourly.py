"""Corrects the champions each hour, from what has arrived since their rows, and publishes what passes the gates.

It exists only with `hourly.enabled`. A failure harms nothing: what served goes on serving, and the next hour starts
afresh. To take an update out of service, roll its vertical back in the release DAG.

| When | It means | Do |
|---|---|---|
| `update` is skipped | There is no champion, or no rows have arrived for six hours | Look at the ingest DAG |
| It sends an alert | The newest hours look broken and were not learnt, or the update was refused | Look at the feed |
| It fails at once | A file or a setting is wrong; the log's last line says which | Mend it; wait for the next hour |
| It fails after retries | A crash, such as a full disk | Read the traceback |
"""

from datetime import timedelta
from typing import Any

from airflow.sdk import DAG, CronTriggerTimetable, Param, get_current_context, task

from installcast_wiring.alerts import alert
from installcast_wiring.calls import call
from installcast_wiring.days import run_hour
from installcast_wiring.policy import dag_arguments
from installcast_wiring.project import PROJECT


@task(execution_timeout=timedelta(minutes=50))
def update() -> Any:
    context = get_current_context()
    hour = run_hour(context)
    done = call("update", hour=hour, skip_if_not_ready=True)
    if done["alerts"]:
        alert(context, f"the update of {hour}: {'; '.join(done['alerts'])}")
    return done


if PROJECT["hourly"]:
    description = "In UTC, as 2026-03-10T12. What arrived before it is read. Left empty, it is the run's own hour."
    with DAG(
        **dag_arguments("hourly", __doc__),
        # Ten past, so that the files of the hour that has just ended are there.
        schedule=CronTriggerTimetable("10 * * * *", timezone="UTC"),
        params={"hour": Param(None, type=["null", "string"], title="Hour", description=description)},
        max_active_runs=1,
    ) as dag:
        update()
